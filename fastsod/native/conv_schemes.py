"""Whether a convolution on the CPU is direct, or by which of Winograd's schemes."""

from collections.abc import Sequence
from functools import lru_cache

from fastsod.native.structs import ConvSizes

SIDES, DEPTHWISE_SIDES = (1, 3, 5, 7), (3, 5, 7)
# By kernel side and whether the maps are bf16, in which larger tiles round too much.
TILES = {(3, False): (1, 2, 4), (3, True): (1, 2), (5, False): (1, 2), (5, True): (1, 2)}
MOST_STEM_INPUTS = 4  # With so few, the direct way reads its windows where they lie.
# In units of one multiply-add: transforming a map's value, and reading or also packing a weight's.
MAP_COST, READING_COST, PACKING_COST = 8, 8, 30


def _products(sizes: ConvSizes) -> tuple[int, int]:
    """How many tiles there are, and how many points each has."""
    tiles = sizes.batch
    for length in (sizes.height, sizes.width):
        tiles *= sum(at // sizes.dilation % sizes.tile == 0 for at in range(length))
    is_split = (sizes.side, sizes.tile, sizes.is_bfloat) == (5, 2, True)
    return tiles, (sizes.tile + sizes.side - 1 + is_split) ** 2


def _best_tile(sizes: ConvSizes, is_packed: bool) -> int:
    def cost(tile: int) -> float:
        tiles, points = _products(sizes._replace(tile=tile))
        weights = sizes.inputs * sizes.outputs
        each_tile = weights + MAP_COST * (sizes.inputs + sizes.outputs * (tile > 1))
        return points * (
            tiles * each_tile + weights * (READING_COST if is_packed else PACKING_COST)
        )

    if is_packed and sizes.inputs <= MOST_STEM_INPUTS:
        return 1
    return min(TILES.get((sizes.side, sizes.is_bfloat), (1,)), key=cost)


@lru_cache(4096)
def conv_sizes(
    shape: Sequence[int],
    weight: Sequence[int],
    stride: int,
    dilation: int,
    in_bfloat: bool,
    is_packed: bool,
) -> ConvSizes:
    """For (B, C, H, W) maps, with the tile that a cost model expects to be fastest."""
    (batch, _, height, width), (outputs, inputs, side, _) = shape, weight
    sizes = ConvSizes(batch, height, width, inputs, outputs, side, stride, dilation, 1, in_bfloat)
    if stride > 1:
        return sizes
    # A prediction must not depend on how many others share its batch.
    return sizes._replace(
        tile=_best_tile(sizes._replace(batch=1) if is_packed else sizes, is_packed)
    )

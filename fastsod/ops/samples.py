"""Random arguments for the four ops, in fp32 on the CPU. Without a generator, torch's own draws."""

from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F


def random_map(
    batch: int, channels: int, height: int, width: int, *, generator: Generator | None = None
) -> Tensor:
    return torch.randn(batch, height, width, channels, generator=generator).permute(0, 3, 1, 2)


def wgi_arguments(
    batch: int,
    channels: int,
    groups: int,
    outputs: int,
    height: int,
    width: int,
    generator: Generator | None = None,
) -> list[Tensor]:
    """Channels-last maps, and weights at a scale that makes every term count."""
    group, draw = channels // groups, partial(torch.randn, generator=generator)
    rgb, depth, residual = (
        random_map(batch, count, height, width, generator=generator)
        for count in (channels, channels, outputs)
    )
    return [
        *(rgb, depth.add_(0.5), residual),
        *(draw(channels, group, 3, 3) / (9 * group) ** 0.5, draw(channels)),
        *(draw(channels, group, 1, 1) / group**0.5, draw(channels)),
        *(draw(outputs, 2 * channels, 1, 1) / channels**0.5, draw(outputs)),
    ]


def attention_arguments(
    batch: int,
    queries: int,
    keys: int,
    key_width: int,
    value_width: int,
    generator: Generator | None = None,
) -> list[Tensor]:
    shapes = [(queries, key_width), (keys, key_width), (keys, value_width)]
    return [torch.randn(batch, *shape, generator=generator) for shape in shapes]


def ranking_arguments(
    batch: int, height: int, width: int, generator: Generator | None = None
) -> list[Tensor]:
    """8-bit depth, so that equal pairs, zeros and ratios of exactly 1.02 all occur."""
    shape = (batch, 1, height, width)
    draw = partial(torch.randint, size=shape, generator=generator)
    return [torch.randn(shape, generator=generator), draw(0, 3) * draw(48, 54) / 255]


def metrics_arguments(
    batch: int, height: int, width: int, generator: Generator | None = None
) -> list[Tensor]:
    """Blobby masks, and predictions like a network's: saturated, with soft edges and mistakes."""

    def smooth_noise(cells: int) -> Tensor:
        noise = torch.randn(batch, 1, cells, cells, generator=generator)
        return F.interpolate(noise, (height, width), mode="bicubic")[:, 0]

    y, x = torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width)
    field = 1.5 - 5 * (x**2 + y**2) + 0.6 * smooth_noise(6)
    return [((3 * field + 2 * smooth_noise(12)).sigmoid() * 255).round().byte(), field > 0]

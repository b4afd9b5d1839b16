import pytest
import torch

import fastsod
from fastsod.ops import saliency_metrics
from fastsod.score_rows import SCALARS, Protocol
from tests.backends import CUDA_TARGETS
from tests.scenes import awkward_pairs, soft_scene


def as_tensors(pairs, device="cpu"):
    return [
        [torch.from_numpy(image).to(device) for image in side] for side in zip(*pairs, strict=True)
    ]


@pytest.mark.parametrize("target", CUDA_TARGETS)
@pytest.mark.parametrize(
    "protocol",
    [
        Protocol(),
        Protocol(False, True, True),
        Protocol(True, False, False),
        Protocol(False, False, True),
    ],
    ids=str,
)
def test_a_batch_of_many_sizes_matches_the_reference(target, protocol):
    pred, mask = soft_scene(150, 210)
    pairs = [*awkward_pairs(), (pred, mask), (pred.T, mask.T), (pred[::2, 1::3], mask[::2, 1::3])]
    with fastsod.use_backend("reference"):
        expected = saliency_metrics(*as_tensors(pairs), **protocol._asdict())
    with fastsod.use_backend(target.backend):
        actual = saliency_metrics(*as_tensors(pairs, target.device), **protocol._asdict()).cpu()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12, equal_nan=True)
    assert actual.isnan().sum() == actual[:, SCALARS.index("weighted_f")].isnan().sum()
    assert actual.isnan().sum() == (0 if protocol.weighted_f else len(pairs))


@pytest.mark.parametrize(
    ("pred", "mask", "message"),
    [
        (torch.zeros(4, 4).byte(), torch.zeros(4, 5).bool(), "masks must have shape"),
        (torch.zeros(1, 1).byte(), torch.zeros(1, 1).bool(), "must have 2 to"),
    ],
)
def test_a_bad_argument_is_named(pred, mask, message):
    with pytest.raises(fastsod.InputError, match=message):
        saliency_metrics([pred], [mask])

import json
import math

import pytest
import torch

from tests.datasets import score_folder
from tests.runs import BRIEF, launch, log_rows, settings, weights

PLAIN_SGD = ["--precision=fp32", "--set=optimiser=sgd", "--set=schedule=steps", "--set=clip_norm=0"]


def torchrun(*arguments):
    return launch("fastsod.train", *BRIEF, *arguments)


def learned(run):
    return {name: item for name, item in weights(run).items() if name.endswith(("weight", "bias"))}


def test_two_processes_alternate_as_one_that_accumulates(
    command, train_briefly, scenes, unseen, tmp_path
):
    """Each process sees what one of two passes would. Seven images divide unevenly."""
    stage = ["--recipe=dmsf-stage1", "--model=dmsf-lite", "--batch-size=4", "--precision=fp32"]
    stage += [f"--data={scenes / name}" for name in ("masks", "depth")] + ["--steps=2"]
    (odd := tmp_path / "seven.txt").write_text("\n".join(f"{n:04}" for n in range(7)))
    splits = ("--split=all", "--split=all", "--split", odd)
    output = torchrun(*stage, "--val", unseen, *splits, "--out", tmp_path / "two")
    assert output.count("2 processes") == 1
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as under torchrun, so that sums round alike
    try:
        train_briefly(*stage, "--accumulate=2", "--out", tmp_path / "one")
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(learned(tmp_path / "two"), learned(tmp_path / "one"))

    options = ("--weights", tmp_path / "two", "--precision=fp32", "--device=cpu", "--split", odd)
    command("predict", unseen, *options, "--out", tmp_path / "maps")
    (scores,) = json.loads((tmp_path / "two/scores.json").read_text()).values()
    expected = score_folder(tmp_path / "maps", unseen, str(odd))
    assert scores["count"] == 7
    assert scores == pytest.approx(expected, abs=1e-4)  # Other batches round otherwise.


def test_synchronised_batch_norm_sees_the_whole_batch(train_briefly, scenes, tmp_path):
    step = [*PLAIN_SGD, "--data", scenes / "masks", "--batch-size=6", "--steps=1"]
    step += ["--model=dmsf-lite-depth", "--learning-rate=0.001"]
    torchrun(*step, "--sync-batch-norm", "--out", tmp_path / "two")
    train_briefly(*step, "--out", tmp_path / "one")
    train_briefly(*step, "--accumulate=2", "--out", tmp_path / "apart")
    two, one, apart = (weights(tmp_path / name) for name in ("two", "one", "apart"))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-4)
    assert not all(torch.allclose(apart[name], one[name], atol=1e-2) for name in one)


def test_parts_without_depth_and_two_processes_that_accumulate(scenes, tmp_path):
    data = [f"--data={scenes / name}" for name in ("masks", "depth")]
    torchrun(*data, "--batch-size=5", "--accumulate=2", "--average=0.9", "--out", tmp_path)
    assert all(0 < float(value) < math.inf for row in log_rows(tmp_path) for value in row.values())


def test_a_batch_too_small_to_deal_is_refused(train_briefly, scenes, tmp_path):
    options = ("--data", scenes / "both", "--accumulate=3", "--out", tmp_path)
    train_briefly(*options, fails="2 parts at most")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns(train_briefly, scenes, tmp_path, precision):
    options = ("--data", scenes / "masks", "--backbone=resnet10t", "--steps=20")
    train_briefly(*options, "--precision", precision, "--out", tmp_path)
    history = [float(row["saliency"]) for row in log_rows(tmp_path)]
    assert settings(tmp_path)["precision"] == precision
    assert sum(history[-3:]) < 0.8 * sum(history[:3])


def test_the_average_is_what_is_saved(train_briefly, scenes, tmp_path):
    options = (*PLAIN_SGD, "--data", scenes / "both")
    for steps in (1, 2):
        train_briefly(*options, "--average=0.1", "--steps", steps, "--out", tmp_path / str(steps))
    train_briefly(*options, "--steps=2", "--out", tmp_path / "plain")
    before, present, averaged = (weights(tmp_path / name) for name in ("1", "plain", "2"))
    for name in (name for name, item in averaged.items() if item.is_floating_point()):
        torch.testing.assert_close(averaged[name], 0.1 * before[name] + 0.9 * present[name])

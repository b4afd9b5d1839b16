import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fastsod.models import load_model
from fastsod.train.trainer import Trainer
from tests.runs import SMALL, log_rows, settings, weight_bytes, weights


@pytest.fixture
def updates(monkeypatch):
    """Each update's losses, its optimiser settings by parameter, and the parameters it moved."""
    seen = []

    def update(self, parts, names, update=Trainer.update):
        before = {name: item.clone() for name, item in self.model.named_parameters()}
        result = update(self, parts, names)
        groups = {item: group for group in self.optimiser.param_groups for item in group["params"]}
        named = dict(self.model.named_parameters())
        keys = ("lr", "momentum", "weight_decay")
        rates = {name: [groups[item].get(key) for key in keys] for name, item in named.items()}
        moved = {name for name, item in named.items() if not item.equal(before[name])}
        seen.append((set(names), rates, {name.partition(".")[0] for name in moved}))
        return result

    monkeypatch.setattr(Trainer, "update", update)
    return seen


def rates_of(update, prefix):
    (values,) = {tuple(values) for name, values in update[1].items() if name.startswith(prefix)}
    return values


def test_dmsfs_two_stages_follow_the_paper(train_briefly, scenes, tmp_path, updates):
    train_briefly(
        "--recipe=dmsf", "--model=dmsf-lite", "--data", scenes, "--steps=4", "--out", tmp_path
    )
    first, second = updates[:8], updates[8:]
    assert [names for names, _, _ in first] == [{"ranking", "depth_l2"}, {"saliency"}] * 4
    assert [names for names, _, _ in second] == [{"saliency", "ranking"}] * 4
    assert first[2][2] == {"encoder", "depth_context", "depth_fusion", "depth_decoder"}
    for steps, peaks in ((first[::2], (1e-3, 1e-2, 1e-2)), (second, (1e-4, 1e-4, 1e-3))):
        for update, drop in zip(steps, (1, 1, 0.1, 0.01), strict=True):
            prefixes = ("encoder", "depth_", ("saliency_", "non_local"))
            for prefix, peak in zip(prefixes, peaks, strict=True):
                assert rates_of(update, prefix) == pytest.approx((peak * drop, 0.9, 5e-4))
    assert weight_bytes(tmp_path) == weight_bytes(tmp_path / "stage2")


@pytest.mark.parametrize(("recipe", "momentum"), [("wgi", 0.9), ("dmra", 0.99)])
def test_the_rgbd_recipes_equal_the_papers_summed_loss(
    train_briefly, scenes, tmp_path, updates, recipe, momentum
):
    train_briefly("--recipe", recipe, "--data", scenes / "both", "--out", tmp_path)
    terms = 2 * 256**2
    for update in updates:
        assert rates_of(update, "") == pytest.approx((1e-10 * terms, momentum, 5e-4 / terms))
    assert load_model(tmp_path).config.architecture == recipe


def test_a_printed_recipe_can_be_changed_and_overridden(command, train_briefly, scenes, tmp_path):
    assert "dmsf-stage2" in (listed := command("recipe"))
    assert all(line.endswith(".") for line in listed.splitlines())
    text = command("recipe", "wgi").replace("momentum = 0.9", "momentum = 0.5")
    (tmp_path / "copy.toml").write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "mine.toml").write_text('base = "copy.toml"\nseed = 7\nzoom = 2\nrotation = 1')
    options = ("--recipe", tmp_path / "mine.toml", "--seed=8", "--set", "zoom=1.5")
    train_briefly(*options, "--data", scenes / "both", "--out", tmp_path / "run")
    resolved = settings(tmp_path / "run")
    assert [resolved[key] for key in ("momentum", "rotation", "seed", "zoom")] == [0.5, 1, 8, 1.5]
    assert {"fastsod", "torch", "python"} <= resolved["versions"].keys()


def test_a_runs_config_repeats_it(command, rgb_run, tmp_path):
    command("train", "--recipe", rgb_run / "config.json", "--out", tmp_path)
    assert weight_bytes(tmp_path) == weight_bytes(rgb_run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "no setting 'learning_rat'; did you mean learning_rate?"),
        ("[[stages]]\nstep = 3", "no setting 'step'"),
        ("[optimiser]\nrate = 3", "optimiser must be one of adamw, sgd"),
        ('mirror = "no"', "mirror must be true or false"),
        ('model = ""', "model is empty"),
        ("momentum = nan", "momentum must lie in"),
        ("seed = ", "mine.toml"),
        ('base = "mine.toml"', "its own base"),
        ('base = "dmsf-stage2"', "pass them as --init"),
        ('base = "dmsf-stage1"\nmodel = "dmsf-lite"', "need both --data with depth"),
        ('base = "dmsf"', "needs --data with both masks and depth"),
    ],
)
def test_a_bad_recipe_is_explained_before_any_training(
    train_briefly, scenes, tmp_path, text, message
):
    (recipe := tmp_path / "mine.toml").write_text(text)
    run = tmp_path / "run"
    train_briefly("--recipe", recipe, "--data", scenes / "masks", "--out", run, fails=message)
    assert not list(run.glob("*"))


@pytest.mark.parametrize(
    ("model", "absent"),
    [
        ("dmsf-lite-unet", {"non_local", "saliency_fusion", "depth_decoder"}),
        ("dmsf-lite-depth", {"non_local", "saliency_fusion"}),
        ("dmsf-lite-no-nonlocal", {"non_local"}),
    ],
)
def test_ablations_train_by_the_papers_recipe(train_briefly, scenes, tmp_path, model, absent):
    train_briefly("--recipe=dmsf", "--model", model, "--data", scenes, "--out", tmp_path)
    parts = {name.partition(".")[0] for name in weights(tmp_path)}
    assert {"non_local", "saliency_fusion", "depth_decoder"} - parts == absent


@pytest.mark.parametrize(
    ("model", "backbone"), [("wgi-late", "resnet10t"), ("dmsf-lite", "eca_halonext26ts")]
)
def test_any_backbone_at_any_size(command, train_briefly, scenes, tmp_path, model, backbone):
    chosen = ("--model", model, "--backbone", backbone, "--image-size=75", "--steps=1")
    train_briefly(*chosen, "--data", scenes / "both", "--out", tmp_path)
    command("predict", scenes / "both", "--weights", tmp_path, "--out", tmp_path / "maps")
    assert len(list((tmp_path / "maps").iterdir())) == 10


def test_fine_tuning_starts_from_the_weights(command, scenes, rgbd_run, tmp_path):
    start = ("train", *SMALL, "--init", rgbd_run, "--data", scenes / "both", "--out", tmp_path)
    command(*start, "--model=dmra", fails="holds another network")
    command(*start, "--learning-rate=1e-9", "--image-size=80")
    tuned = load_model(tmp_path)
    assert tuned.config.image_size == 80
    torch.testing.assert_close(list(tuned.parameters()), list(load_model(rgbd_run).parameters()))


def test_weights_that_never_saw_a_mask_give_no_saliency(command, train_briefly, scenes, tmp_path):
    train_briefly("--data", scenes / "depth", "--out", tmp_path)
    maps = ("--out", tmp_path / "maps")
    command("predict", scenes / "both", "--weights", tmp_path, *maps, fails="without masks")


def test_the_run_folder_has_events_pictures_and_the_best_weights(
    command, train_briefly, scenes, unseen, tmp_path
):
    data, run = unseen, tmp_path / "run"
    train_briefly(
        "--data", scenes / "both", "--val", data, "--val-every=1", "--steps=4", "--out", run
    )
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [item.value for item in events.Scalars("loss/saliency")] == pytest.approx(
        [float(row["saliency"]) for row in log_rows(run)]
    )
    assert events.Images("samples")[-1].step == 4
    history = [json.loads(line)["s"] for line in (run / "validation.jsonl").open()]
    assert len(history) == 4
    for name, expected in (("best", max(history)), ("last", history[-1])):
        chosen = run / f"{name}.safetensors"
        command("predict", data, "--weights", chosen, "--device=cpu", "--out", tmp_path / name)
        command("eval", "--pred", tmp_path / name, "--gt", data, "--json", tmp_path / "s.json")
        assert json.loads((tmp_path / "s.json").read_text())["s"] == pytest.approx(expected)

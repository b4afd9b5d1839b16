"""`SaliencyDataset`, `Augmentation` and `SaliencyMetrics` in a loop that is not fastsod's."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, default_collate

from fastsod.data import Augmentation, SaliencyDataset
from fastsod.data.demo import write_scenes
from fastsod.metrics import SaliencyMetrics


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("scenes"), 8, seed=0)
    return SaliencyDataset(folder, image_size=128)


def test_items_are_the_files(dataset):
    item, sample = dataset[3], dataset.samples[3]
    assert np.array_equal((item["image"] * 255).round().permute(1, 2, 0), Image.open(sample.image))
    assert np.array_equal(item["mask"][0] * 255, Image.open(sample.mask))
    assert item["depth"][item["mask"] > 0].mean() > item["depth"].mean()
    assert item["valid"].all()


def test_augmentation_moves_labels_with_their_photo_and_leaves_its_input(dataset):
    mask = default_collate(list(dataset))["mask"]
    batch = {"image": mask.repeat(1, 3, 1, 1), "mask": mask.clone(), "depth": mask.clone()}
    changed = Augmentation(zoom=1.5, rotation=20)(batch)
    assert not torch.equal(changed["mask"], mask)
    for name, before in batch.items():
        torch.testing.assert_close(changed[name][:, :1], changed["mask"])
        assert torch.equal(before[:, :1], mask)


def test_depth_is_dropped_or_noisy(dataset):
    batch = default_collate(list(dataset))
    still = Augmentation(zoom=1, mirror=False)
    depth = still._replace(depth_dropout=0.5, depth_noise=0.1)(batch, seed=0)["depth"]
    is_dropped = depth.flatten(1).amax(dim=1) == 0
    assert 0 < is_dropped.sum() < 8
    assert 0.005 < (depth - batch["depth"])[~is_dropped].std() < 0.15


@pytest.mark.parametrize("kind", ["tight_crop", "small_object", "plain_background", "shapes"])
def test_restaging_does_what_it_is_called(dataset, kind):
    batch = {name: default_collate(list(dataset))[name] for name in ("image", "mask")}
    image, mask = Augmentation(zoom=1, mirror=False, **{kind: 1})(batch, seed=0).values()
    assert 0 <= image.min() <= image.max() <= 1 + 1e-6
    if kind == "tight_crop":
        assert (mask.amax(dim=2).mean(dim=2) > 0.6).all()
        assert mask.mean() > 2 * batch["mask"].mean()
    elif kind == "small_object":
        eroded = [
            -F.max_pool2d(-item, 15, 1).mean() / item.mean() for item in (mask, batch["mask"])
        ]
        assert eroded[0] < 0.7 * eroded[1]
    else:
        is_ground = F.max_pool2d(mask, 3, 1, 1)[..., 1:] == 0
        assert (image.diff(dim=3).abs() * is_ground).max() < 0.01
        assert torch.allclose(mask, batch["mask"], atol=1e-4) == (kind == "plain_background")


def test_lightning_trains_validates_and_checkpoints(dataset, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.metrics = torch.nn.Conv2d(3, 1, 1), SaliencyMetrics()

        def training_step(self, batch):
            batch = Augmentation()(batch)
            return F.binary_cross_entropy_with_logits(self.net(batch["image"]), batch["mask"])

        def on_validation_epoch_start(self):
            self.metrics.to(self.device).reset()

        def validation_step(self, batch):
            self.metrics(self.net(batch["image"]).sigmoid(), batch["mask"])

        def on_validation_epoch_end(self):
            self.log_dict(self.metrics.across_processes().compute())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, **quiet)
    trainer.fit(module := Module(), *[DataLoader(dataset, 3)] * 2)
    batch, expected, restored = default_collate(list(dataset)), SaliencyMetrics(), SaliencyMetrics()
    expected.update(module.net(batch["image"]).sigmoid(), batch["mask"])
    assert trainer.callback_metrics["s"] == pytest.approx(expected.compute()["s"], abs=1e-4)
    torch.save(module.metrics.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored.compute() == module.metrics.compute()

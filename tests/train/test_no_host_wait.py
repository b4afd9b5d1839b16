"""An update on stand-ins for CUDA tensors, which have no values for the host to read."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastsod
from fastsod.data.augment import Augmentation
from fastsod.data.batches import Batch
from fastsod.ops import dispatch
from fastsod.ops.placement import Placement
from fastsod.support.processes import ALONE
from fastsod.train.config import TrainConfig
from fastsod.train.objective import LOSS_NAMES
from fastsod.train.trainer import Trainer


class Downloads(TorchDispatchMode):
    """Notes each op that takes a GPU's tensor and gives the host a tensor or a number."""

    def __init__(self):
        super().__init__()
        self.found, self.op_count = [], 0

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        result = op(*arguments, **options or {})
        self.op_count += 1
        reads_gpu = any(getattr(item, "is_cuda", False) for item in tree_leaves(arguments))
        if reads_gpu and any(getattr(item, "is_cpu", False) for item in tree_leaves(result)):
            self.found.append(op)
        return result


def make_fake(model, device):
    for layer in model.modules():
        for table, kind in (
            (layer._parameters, torch.nn.Parameter),
            (layer._buffers, torch.detach),
        ):
            for key, item in table.items():
                if item is not None:
                    place = {"dtype": item.dtype, "device": device}
                    table[key] = kind(torch.empty_strided(item.shape, item.stride(), **place))
    model.to = lambda _: model


@pytest.mark.parametrize("name", ["dmsf-sharp", "wgi-lite"])
@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_an_update_reads_nothing_back(name, device, monkeypatch):
    """Reading a fake tensor raises. Autograd needs a real device, so only the CPU runs backward."""
    can_fake_adamw = torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::_fused_adamw_.tensor_lr", "Meta"
    )
    if device != "cpu" and not can_fake_adamw:
        pytest.skip("this torch cannot run the fused AdamW on fake CUDA tensors")
    model = fastsod.create_model(name, pretrained_backbone=False, image_size=64)
    config = TrainConfig.of({"data": "x", "compile": False, "saliency_loss": ["bce", "structure"]})

    def give_gradients(_):
        for item in model.parameters():
            item.grad = torch.empty_like(item)

    if device != "cpu":
        monkeypatch.setattr(torch.Tensor, "backward", give_gradients)
        monkeypatch.setattr(
            dispatch, "_gpu_refusal", lambda op, *_: None if dispatch.KERNELS[op].gpu else "stock"
        )
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    with FakeTensorMode(allow_non_fake_inputs=True):
        make_fake(model, device)
        trainer = Trainer(model, config, Placement(torch.device(device), "fp32"), ALONE)
        image, mask = (torch.rand(4, width, 64, 64, device=device) for width in (3, 1))
        with Downloads() as downloads:
            augment = Augmentation(1.3, 10, True, 0.3, 1, 0, 0, 1, 1, 1, 1)
            image, mask = augment({"image": image, "mask": mask}, seed=0).values()
            losses = trainer.update([Batch(image, mask, mask, mask > 0, None)], LOSS_NAMES)
            assert not downloads.found
            losses.cpu()
    assert downloads.op_count > 500
    assert len(downloads.found) == (device != "cpu")

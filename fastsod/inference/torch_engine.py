"""Running a network in torch: on a GPU, and on a CPU wherever a Plan cannot stand for it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastsod.data.shrinking import resize
from fastsod.graph import freeze
from fastsod.inference.cuda_graph import CudaGraph
from fastsod.inference.engine import Prepared
from fastsod.inference.networks import final_maps
from fastsod.models import Network
from fastsod.ops.placement import Placement
from fastsod.runtime.step import Floats

GPU_BATCH_SIZE = 8
GPU_WORKERS = 16  # They take turns at the GPU, and decode and encode meanwhile.


class TorchEngine:
    def __init__(self, model: Network, placement: Placement) -> None:
        self.model, self.placement = freeze(model), placement
        is_gpu = placement.device.type == "cuda"
        self.batch_size, self.most_workers = (GPU_BATCH_SIZE, GPU_WORKERS) if is_gpu else (1, 1)
        self.run = CudaGraph(self._maps)

    def _maps(self, *inputs: Tensor) -> dict[str, Tensor]:
        with torch.inference_mode(), self.placement.autocast():
            return final_maps(self.model, *inputs)

    def _on_device(self, arrays: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.placement.device)

    def __call__(
        self, batch: Sequence[Prepared], outputs: Collection[str], threads: int
    ) -> list[dict[str, Floats]]:
        square = (self.model.config.image_size, self.model.resampling)
        images = [resize(item.image, *square) for item in batch]
        with torch.inference_mode():
            inputs = [self._on_device(images).permute(0, 3, 1, 2) / 255]
            if self.model.reads_depth:
                inputs.append(self._on_device([item.depth for item in batch])[:, None])
            maps = {name: item[:, 0].cpu().numpy() for name, item in self.run(*inputs).items()}
        return [{name: item[row] for name, item in maps.items()} for row in range(len(batch))]

"""Running a network in torch: on a GPU, and on a CPU wherever a Plan cannot stand for it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fastsod.data.shrinking import resize
from fastsod.graph.compiler import Compiler
from fastsod.graph.cuda_graph import CudaGraph
from fastsod.graph.views import freeze, ran_as_one_graph
from fastsod.inference import device_resizing
from fastsod.inference.engine import ENLARGED, RESIDENT, Prepared
from fastsod.inference.networks import final_maps
from fastsod.models import Network
from fastsod.ops.placement import Placement
from fastsod.support.aliases import Array

GPU_BATCH_SIZE = 8
GPU_WORKERS = 16  # They take turns at the GPU, and decode and encode meanwhile.


class TorchEngine:
    def __init__(self, model: Network, placement: Placement, compiles: bool | None = None) -> None:
        self.is_gpu = placement.device.type == "cuda"
        self.compiler = Compiler() if compiles and self.is_gpu else None
        self.model, self.placement = freeze(model, self.compiler), placement
        self.batch_size, self.most_workers = (
            (GPU_BATCH_SIZE, GPU_WORKERS) if self.is_gpu else (1, 1)
        )
        self.run: Callable[..., dict[str, Tensor]] = self._maps
        if self.is_gpu and compiles is not False:
            is_pure = partial(ran_as_one_graph, self.model.stored)
            self.run = CudaGraph(self._maps, model, placement.device, is_pure)

    def _maps(self, *inputs: Tensor) -> dict[str, Tensor]:
        with torch.inference_mode(), self.placement.autocast():
            work = partial(final_maps, self.model, *inputs)
            return work() if self.compiler is None else self.compiler.attempt(work)

    def _square(self, photo: Array) -> Tensor:
        square = (self.model.config.image_size, self.model.resampling)
        if self.is_gpu:
            return device_resizing.shrink(
                torch.tensor(photo, device=self.placement.device), *square
            )
        return torch.from_numpy(resize(photo, *square))

    @torch.inference_mode()
    def __call__(
        self, batch: Sequence[Prepared], outputs: Collection[str], threads: int
    ) -> list[dict[str, Array]]:
        inputs = [
            torch.stack([self._square(item.image) for item in batch]).permute(0, 3, 1, 2) / 255
        ]
        if self.model.reads_depth:
            depths = torch.from_numpy(np.stack([np.asarray(item.depth) for item in batch]))
            inputs.append(depths.to(self.placement.device)[:, None])
        maps = self.run(*inputs)
        small = {name: maps[name][:, 0].cpu().numpy() for name in maps if name in outputs}
        results = [{name: item[row] for name, item in small.items()} for row in range(len(batch))]
        for name in {ENLARGED, RESIDENT}.intersection(outputs) if self.is_gpu else ():
            for result, saliency, item in zip(results, maps["saliency"], batch, strict=True):
                large = device_resizing.enlarge(saliency[0], item.size)
                result[name] = large if name == RESIDENT else large.cpu().numpy()
        return results

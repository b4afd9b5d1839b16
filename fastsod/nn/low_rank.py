"""Low-rank adapters (Hu et al., 2021): a frozen linear layer learns through two thin matrices."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LowRankLinear(nn.Linear):
    """A linear layer whose weight is the stored one plus `up @ down`."""

    down: nn.Parameter  # (rank, inputs)
    up: nn.Parameter  # (outputs, rank)

    @classmethod
    def adapt(cls, layer: nn.Linear, rank: int) -> None:
        """Give `layer` an adapter, in place. It starts at zero, so the layer's results stay."""
        down = torch.empty(rank, layer.in_features, device=layer.weight.device)
        bound = layer.in_features**-0.5
        layer.down = nn.Parameter(nn.init.uniform_(down, -bound, bound))
        layer.up = nn.Parameter(down.new_zeros(layer.out_features, rank))
        layer.__class__ = cls

    @property
    def stored_weight(self) -> Tensor:
        weight = self._parameters["weight"]
        assert weight is not None
        return weight

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """Some attention layers read this, and never call their linear layer."""
        return self.stored_weight + self.up @ self.down

    def merge(self) -> None:
        """Become a plain linear layer with the same results."""
        self.stored_weight.data = self.weight.detach()
        del self.down, self.up
        self.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:  # Inference works the sum out once.
            return F.linear(features, self.weight, self.bias)
        # Apart, so that the full matrix needs no gradient.
        change = F.linear(F.linear(features, self.down), self.up)
        return F.linear(features, self.stored_weight, self.bias) + change

"""What a predictor knows of its network, and asks of the engine that runs it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastsod.data.decoding import Size
from fastsod.data.photos import Photo
from fastsod.data.provenance import Provenance
from fastsod.runtime.step import Floats
from fastsod.support.aliases import Array, Record

ENLARGED = "enlarged"  # beside "saliency": the same map at its photo's size
RESIDENT = "resident"  # the same again, as a tensor that stays on its GPU


class Facts(NamedTuple):
    architecture: str
    image_size: int
    resampling: str
    reads_depth: bool
    estimates_depth: bool
    untrained_outputs: list[str]
    provenance: Provenance

    def as_json(self) -> Record:
        return self._asdict() | {"provenance": self.provenance.as_json()}

    @classmethod
    def from_json(cls, record: Record) -> "Facts":
        return cls(**record)._replace(provenance=Provenance.from_json(record["provenance"]))


class Prepared(NamedTuple):
    """One decoded input."""

    image: NDArray[np.uint8]  # dense (h, w, 3) sRGB, at its own size or already at the network's
    depth: Floats | None  # (S, S)
    size: Size  # of the source
    alpha: NDArray[np.uint8] | None  # the source's, if it has clear parts
    photo: Photo | None  # the source itself, if a result will show it


class Engine(Protocol):
    batch_size: int  # at which it is fastest

    @property
    def most_workers(self) -> int:
        """How many threads it pays to call it from at once."""

    def __call__(
        self, batch: Sequence[Prepared], outputs: Collection[str], threads: int
    ) -> list[dict[str, Array]]:
        """Each input's (h, w) maps by name. It may leave out ENLARGED and RESIDENT."""

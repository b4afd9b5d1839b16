"""Where weights come from: their terms, their parents, and the photos that they learnt from."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass

from fastsod.data.listing import evenly_spaced
from fastsod.data.photo_hashes import HASH_BYTES, find_copies

MOST_PHOTOS = 1_000_000  # A safetensors header may take 100 MB.


@dataclass(frozen=True)
class Provenance:
    """Whatever is fine-tuned or exported from some weights inherits theirs."""

    terms: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()  # oldest first: "timm:" and a name, or "sha256:" and a file's
    photo_hashes: bytes = b""  # joined; they hold no name or path

    def extended(
        self, terms: Iterable[str] = (), parents: Iterable[str] = (), photo_hashes: bytes = b""
    ) -> "Provenance":
        joined = self.photo_hashes + photo_hashes
        hashes = {joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)}
        return Provenance(
            tuple(dict.fromkeys([*self.terms, *terms])),
            (*self.parents, *parents),
            b"".join(evenly_spaced(sorted(hashes), MOST_PHOTOS)),
        )

    def count_seen(self, photo_hashes: bytes) -> int:
        """How many of these photos the weights were trained on."""
        return len(find_copies(photo_hashes, self.photo_hashes))

    def as_json(self) -> dict[str, object]:
        photos = base64.b64encode(self.photo_hashes).decode()
        return {"terms": list(self.terms), "parents": list(self.parents), "photos": photos}

    @classmethod
    def from_json(cls, record: object) -> "Provenance":
        """Raises ValueError for anything but what `as_json` gives, or None."""
        match record:
            case None:
                return cls()
            case {"terms": list(terms), "parents": list(parents), "photos": str(photos)}:
                hashes = base64.b64decode(photos, validate=True)
                is_text = all(isinstance(item, str) for item in (*terms, *parents))
                if is_text and len(hashes) % HASH_BYTES == 0:
                    return cls(tuple(terms), tuple(parents), hashes)
        raise ValueError("it must have terms, parents and photos")

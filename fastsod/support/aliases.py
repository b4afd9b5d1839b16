"""Names for values whose exact type is known only at run time."""

from typing import Any

# A NumPy array or a tensor, in code that serves both and must not import torch.
type Array = Any
type Record = dict[str, Any]  # as JSON, TOML, a command's options or a pickle's state give it

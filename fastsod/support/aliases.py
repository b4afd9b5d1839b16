"""Names for values whose exact type is known only at run time."""

from typing import Any, TypeAlias

# A NumPy array or a tensor, in code that serves both and must not import torch.
Array: TypeAlias = Any
Record: TypeAlias = dict[str, Any]  # as JSON, TOML, a command's options or a pickle's state give it

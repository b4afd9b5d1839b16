"""Files to arrays, dataset discovery and inspection, batches and demo scenes.

Only `augment`, `batches` and `store` import torch.
"""

POLARITIES = ("auto", "bright", "dark")  # here, so that --help need not import NumPy

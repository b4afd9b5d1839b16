"""Files to arrays, dataset discovery, batches and demo scenes.

Only `augment` and `batches` import torch.
"""

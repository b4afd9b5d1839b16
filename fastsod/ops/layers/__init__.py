"""The ordinary layers' ops, which `fastsod.optimize` puts in place of stock PyTorch's calls.

Each takes what its `torch.nn.functional` counterpart takes, and runs that where its kernel does not
apply. The kernels read any layout and write channels-last maps.
"""

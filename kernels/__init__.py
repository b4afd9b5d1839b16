"""The Triton kernels. This folder installs as `fastsod.kernels`."""

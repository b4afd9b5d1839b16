"""Checking kernels and measuring networks: what tests, benchmarks, `doctor` and `profile` share."""

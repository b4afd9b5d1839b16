"""The catalogue of ops, and the checks of a kernel that tests, benchmarks and `doctor` share."""

"""Loading the compiled kernels, and choosing among them. Nothing here imports torch."""

"""Plans: whole networks as lists of kernel calls. Nothing here imports torch."""

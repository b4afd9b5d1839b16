"""`python -m fastsod.train`: an entry point only, which nothing imports."""

from fastsod.cli.train import train

train(prog_name="python -m fastsod.train")

from fastsod.cli import main

main(prog_name="fastsod")

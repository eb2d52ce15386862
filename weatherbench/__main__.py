from weatherbench.cli import main

main(prog_name="weatherbench")

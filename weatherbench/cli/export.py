from pathlib import Path

import click

import weatherbench
from weatherbench.cli import options
from weatherbench.cli.output import redirect_prints_to_stderr


@click.command("export")
@click.argument("weights", metavar="FILE.safetensors|NAME@RECIPE")
@click.option(
    "--frame", type=(options.COUNT, options.COUNT), required=True, metavar="W H", help="The camera's image size."
)
@click.option("--out", type=options.PATH, required=True, metavar="FILE.onnx", help="The output model.")
def command(weights: str, frame: tuple[int, int], out: Path) -> None:
    """Write a method's preprocessor as an ONNX model, checked against torch."""
    with redirect_prints_to_stderr():
        path = weatherbench.export_onnx(weights, frame, out)
    click.echo(path)

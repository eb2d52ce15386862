from pathlib import Path

import click

import weatherbench
from weatherbench.cli import options


@click.command("demo")
@click.option("--out", type=options.PATH, metavar="DIR", help="The output directory.  [default: runs/demo]")
def command(out: Path | None) -> None:
    """Start here: score four small methods on synthetic streets, and write a report.

    It needs no data, network or GPU. YOLOv3 alone, and WUNet, ERUP and GDIP in front of it, run with their packaged
    weights in fog, rain and snow.
    """
    weatherbench.demo(out)

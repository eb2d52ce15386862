"""Rebuilds the demo's packaged weights from the configs in their directory."""

import logging
from pathlib import Path
from typing import Any

import click

import weatherbench
from weatherbench.methods.checkpoints import package_checkpoints
from weatherbench.registry.datasets import STREETS_RECIPE
from weatherbench.workflows.demo import DEMO_METHODS, DEMO_WEIGHTS_DIRECTORY


def make_weights(out: Path, **options: Any) -> list[Path]:
    """Train the demo's methods with the `options` of `weatherbench.train`, and package them in the directory `out`."""

    def train_method(name: str, **overrides: Any) -> Path:
        return weatherbench.train(
            DEMO_WEIGHTS_DIRECTORY / f"{name}.yaml", STREETS_RECIPE, device="cpu", **options, **overrides
        )

    detector = train_method(DEMO_METHODS[0])
    return package_checkpoints(
        [detector, *(train_method(name, frozen=str(detector)) for name in DEMO_METHODS[1:])], out
    )


@click.command(help=__doc__)
@click.option(
    "--out", type=click.Path(path_type=Path), default=DEMO_WEIGHTS_DIRECTORY, help="[default: the package's directory]"
)
def main(out: Path) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("weatherbench").setLevel(logging.INFO)
    for path in make_weights(out):
        click.echo(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()

from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import options

DEFAULT_FRAME_COUNT = 3


@click.command("preview")
@click.argument("recipe")
@options.source
@click.option(
    "--out", type=options.PATH, default="preview.png", show_default=True, metavar="FILE.png", help="The output image."
)
@options.selection
@options.rendering
def command(recipe: str, out: Path, **arguments: Unpack[options.SuiteOptions]) -> None:
    """Render a contact sheet of a recipe's conditions, with boxes.

    RECIPE is a name, a YAML file or a stored suite. It shows three frames, or up to twelve with --limit.
    """
    frame_count = arguments["limit"] or DEFAULT_FRAME_COUNT
    arguments["limit"] = frame_count
    click.echo(weatherbench.preview(weatherbench.open_suite(recipe, **arguments), out, frame_count))

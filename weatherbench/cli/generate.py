from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import options


@click.command("generate")
@click.argument("recipe")
@options.source
@click.option("--out", type=options.PATH, metavar="DIR", help="The suite directory.  [default: in the data directory]")
@click.option(
    "--split",
    type=click.Choice(["test", "train", "all"]),
    default="test",
    show_default=True,
    help="The split to write.",
)
@options.selection
@options.metadata
@options.rendering
@click.option("--download", is_flag=True, help="Download KITTI or VOC from its publisher, if it is missing.")
@options.execution
def command(
    recipe: str,
    out: Path | None,
    split: str,
    metadata: Path | None,
    download: bool,
    workers: int | None,
    engine: str,
    **arguments: Unpack[options.SuiteOptions],
) -> None:
    """Write a recipe's images and labels to a directory.

    RECIPE is a name (see `weatherbench list recipes`) or a YAML file. Prints the directory. The same command finishes
    an interrupted suite, and repairs a damaged one.
    """
    suite_directory = weatherbench.generate(
        recipe,
        arguments["source"],
        out,
        split=split,
        conditions=arguments["conditions"],
        limit=arguments["limit"],
        ids=arguments["ids"],
        seed=arguments["seed"] or 0,
        image_format=arguments["image_format"],
        depth=arguments["depth"],
        metadata=metadata,
        download=download,
        workers=workers,
        engine=engine,
        **options.select_options(arguments, options.DecodingOptions),
    )
    click.echo(suite_directory)

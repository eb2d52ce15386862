from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import options

boards_option = click.option(
    "--boards",
    type=options.PATH,
    default="leaderboards",
    show_default=True,
    metavar="DIR",
    help="The boards directory.",
)


@click.group("leaderboard")
def command() -> None:
    """Add runs to the leaderboards, check them, and publish them."""


@command.command("add")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "--board", metavar="NAME", help="The board.  [default: the one that fits, else a new one named after the recipe]"
)
@click.option("--name", help="The row's name.  [default: the method's]")
@boards_option
def add_rows(runs: tuple[Path, ...], board: str | None, name: str | None, boards: Path) -> None:
    """Add each run as a row, or state why it is rejected."""
    for row_directory in weatherbench.add_to_leaderboard(runs, board, name=name, boards=boards):
        click.echo(row_directory)


@command.command("build")
@boards_option
@click.option("--out", type=options.PATH, default="site", show_default=True, metavar="DIR", help="The site directory.")
def build_pages(boards: Path, out: Path) -> None:
    """Write the boards as Markdown, and as a static site."""
    click.echo(weatherbench.build_leaderboards(boards, out))


@command.command("verify")
@click.argument("row_dir", type=options.PATH, required=False)
@click.option("--predictions", type=options.PATH, metavar="DIR", help="The row's run, or its COCO results files.")
@options.source
@options.decoding
@click.option("--suite", metavar="RECIPE|DIR", help="The suite with the ground truth.  [default: the row's recipe]")
@boards_option
def verify_rows(
    row_dir: Path | None,
    predictions: Path | None,
    source: str | dict[str, str] | None,
    suite: str | None,
    boards: Path,
    **decoding: Unpack[options.DecodingOptions],
) -> None:
    """Recompute every score, or one row's matching too.

    \b
      weatherbench leaderboard verify
      weatherbench leaderboard verify ROW_DIR --predictions RUN_DIR --source DIR
    """
    if row_dir and predictions:
        errors = weatherbench.verify_row(row_dir, predictions, source, suite=suite, **decoding)
    elif row_dir or predictions or source or suite or any(decoding.values()):
        raise click.UsageError("To check a row's matching, give both its ROW_DIR and --predictions.")
    else:
        errors = weatherbench.verify_leaderboards(boards)
    for error in errors:
        click.echo(error)
    if errors:
        raise click.ClickException(f"{row_dir or boards} does not verify.")
    click.echo(f"{row_dir or boards} verifies.")

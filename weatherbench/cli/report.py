import sys
from pathlib import Path
from typing import TypedDict, Unpack

import click

import weatherbench
from weatherbench.cli import options


class _Arguments(TypedDict):
    format: str | None
    intervals: bool
    tables: tuple[str, ...]
    distances: list[float] | None
    sizes: list[float] | None
    recall_score: float
    plots: Path | None
    title: str


@click.command("report")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "--format",
    type=click.Choice(["table", "md", "csv", "latex", "html"]),
    help="The output format.  [default: by the suffix of --out, else table]",
)
@click.option("--out", type=click.Path(), help="Write to this file, and not to stdout.")
@click.option("--intervals", is_flag=True, help="Show 95% confidence intervals.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    type=click.Choice(
        ["map", "gain", "strict", "classes", "quality", "cost", "errors", "confusion", "distance", "size"]
    ),
    help="Only these tables, without the opening sentences; repeat it for several.",
)
@click.option(
    "--distances",
    callback=options.parse_numbers,
    metavar="A,B",
    help="Distance bin edges, in meters.  [default: 10,20,30,50]",
)
@click.option(
    "--sizes", callback=options.parse_numbers, metavar="A,B", help="Size bin edges, in pixels.  [default: 32,96]"
)
@click.option(
    "--recall-score", default=0.25, show_default=True, help="The score threshold for recall and the confusion matrix."
)
@click.option("--plots", type=options.PATH, metavar="DIR", help="Save the plots here too, as PDF and PNG.")
@click.option("--title", default="", metavar="TEXT", help="The title of the HTML page.")
def command(runs: tuple[Path, ...], out: str | None, **arguments: Unpack[_Arguments]) -> None:
    """Show runs side by side, as tables or as a page with plots and a gallery.

    A RUN is a run directory, or a directory of runs.
    """
    if arguments["format"] == "html" and not out and sys.stdout.isatty():
        out = "report.html"
    text = weatherbench.report(runs, out=out, **arguments)
    if out:
        click.echo(f"The report is in {out}.", err=True)
    else:
        click.echo(text, nl=False)
    if arguments["plots"]:
        click.echo(f"The plots are in {arguments['plots']}.", err=True)

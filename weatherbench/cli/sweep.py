from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import method_options, options
from weatherbench.cli.output import echo_json, redirect_prints_to_stderr


class _Arguments(options.FrameOptions, method_options.MethodOptions):
    pass


@click.command("sweep")
@click.argument("effect")
@click.option(
    "--keep",
    type=options.parse_fraction,
    default="50%",
    show_default=True,
    metavar="FRACTION",
    help="The fraction of the clear score below which a method breaks.",
)
@click.option("--between", type=(float, float), metavar="A B", help="The severities to search.  [default: by effect]")
@click.option("--evaluations", default=14, show_default=True, metavar="N", help="The maximum for each method.")
@click.option("--suite", metavar="RECIPE", help="The recipe with the clear images.  [default: the source's recipe]")
@options.source
@options.image_selection
@options.rendering
@method_options.methods
@options.workers
@options.protocol
@click.option("--out", type=options.PATH, metavar="DIR", help="The sweep directory.  [default: a new one in sweeps]")
@options.as_json
def command(
    effect: str,
    keep: float,
    between: tuple[float, float] | None,
    evaluations: int,
    suite: str | None,
    workers: int | None,
    protocol: str | None,
    out: Path | None,
    as_json: bool,
    **arguments: Unpack[_Arguments],
) -> None:
    """Find the severity or visibility at which a method breaks.

    EFFECT is a name (see `weatherbench list effects`) or file.py:function. Repeat --method, --preprocessor or
    --detector to show several methods in one plot.
    """
    from weatherbench.reports.sweep import format_sweep
    from weatherbench.suites.factory import get_default_suite

    clear_suite = weatherbench.open_suite(
        suite or get_default_suite(arguments["source"]),
        conditions=["clear"],
        **options.select_options(arguments, options.FrameOptions),
    )
    with redirect_prints_to_stderr():
        result = weatherbench.sweep(
            clear_suite,
            method_options.load_methods(arguments, clear_suite),
            effect,
            keep,
            between=between,
            evaluations=evaluations,
            protocol=protocol,
            out=out,
            batch_size=arguments["batch_size"],
            workers=workers,
        )
    if as_json:
        echo_json(result)
    else:
        click.echo(format_sweep(result))

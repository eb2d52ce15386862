from pathlib import Path

import click

import weatherbench
from weatherbench.cli import options
from weatherbench.cli.output import echo_json


@click.command("compare")
@click.argument("run_a", type=options.PATH)
@click.argument("run_b", type=options.PATH)
@click.argument("more_runs", nargs=-1, type=options.PATH)
@options.as_json
def command(run_a: Path, run_b: Path, more_runs: tuple[Path, ...], as_json: bool) -> None:
    """Show two methods' paired difference, with its 95% confidence interval.

    RUN_A and RUN_B are each a run, or a directory with the seeds of one method. With MORE_RUNS, all runs are sorted
    into the seeds of two methods, and A is that of the first.
    """
    from weatherbench.analysis.comparison import split_into_two_methods
    from weatherbench.reports.terminal import format_comparison

    sides = split_into_two_methods([run_a, run_b, *more_runs]) if more_runs else (run_a, run_b)
    comparison = weatherbench.compare(*sides)
    if as_json:
        echo_json(comparison)
    else:
        click.echo(format_comparison(comparison))

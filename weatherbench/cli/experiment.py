"""The command `weatherbench experiment`."""

from pathlib import Path

import click

import weatherbench
from weatherbench.cli import options
from weatherbench.cli.output import redirect_prints_to_stderr


def parse_paths(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Return the path of each NAME=PATH in `values`, by name. This is a click callback."""
    paths = dict(value.split("=", 1) for value in values if "=" in value)
    if len(paths) < len(values):
        raise click.BadParameter(f"Write NAME=PATH, once for each name, got {' '.join(values)}.")
    return paths


@click.command("experiment")
@click.argument("experiment", type=options.PATH, metavar="EXPERIMENT.yaml")
@click.option("--out", type=options.PATH, metavar="DIR", help="The output directory.  [default: runs/EXPERIMENT]")
@click.option(
    "--path",
    "paths",
    multiple=True,
    callback=parse_paths,
    metavar="NAME=PATH",
    help="The path for ${NAME} in the file. Repeatable.  [default: the environment variable]",
)
@click.option("--method", "methods", multiple=True, metavar="NAME", help="Only this method. Repeatable.")
@click.option("--suite", "suites", multiple=True, metavar="NAME", help="Only this test suite. Repeatable.")
@click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="DEVICE[,DEVICE]",
    help="auto, cpu, cuda or mps. Several, such as cuda:0,cuda:1 or cpu,cpu, run one job on each.",
)
@click.option(
    "--engine", type=click.Choice(["local", "ray"]), default="local", show_default=True, help="Where jobs run."
)
@click.option("--workers", type=options.COUNT, metavar="N", help="Ray workers.  [default: one per GPU or CPU]")
@click.option("--dry-run", is_flag=True, help="Only validate the file, and list the pending work.")
def command(
    experiment: Path,
    out: Path | None,
    paths: dict[str, str],
    methods: tuple[str, ...],
    suites: tuple[str, ...],
    device: str,
    engine: str,
    workers: int | None,
    dry_run: bool,
) -> None:
    """Train and score a grid of methods and seeds, and write one table.

    Results whose settings, code and data are unchanged are reused, so the same command resumes. Prints the mean and
    standard deviation over seeds, and writes them as LaTeX, Markdown and box plots.
    """
    with redirect_prints_to_stderr():
        result = weatherbench.run_experiment(
            experiment,
            out,
            paths=paths,
            methods=methods,
            suites=suites,
            device=device,
            engine=engine,
            workers=workers,
            dry_run=dry_run,
        )
    click.echo(result.text, nl=False)

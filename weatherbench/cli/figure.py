from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import method_options, options, prediction_options
from weatherbench.cli.output import redirect_prints_to_stderr


class _Arguments(options.SuiteOptions, method_options.MethodOptions):
    pass


@click.command("figure")
@click.argument("images", nargs=-1, metavar="[IMAGE|[CONDITION/]ID]...")
@click.option("--suite", metavar="RECIPE|DIR", help="The suite that the ids refer to.  [default: the source's recipe]")
@options.source
@options.selection
@options.rendering
@prediction_options.effect
@method_options.methods
@click.option("--title", "titles", multiple=True, metavar="TEXT", help="A column title; repeat it for each method.")
@click.option("--row-title", "row_titles", multiple=True, metavar="TEXT", help="A row title; repeat it for each row.")
@click.option("--no-input", is_flag=True, help="Omit the column of inputs.")
@click.option("--no-ground-truth", is_flag=True, help="Omit the column of a suite's ground truth.")
@click.option("--scores", is_flag=True, help="Caption each box with its class and score.")
@prediction_options.plot_conf
@click.option("--width", type=float, default=7.0, show_default=True, metavar="INCHES", help="The figure's width.")
@click.option(
    "--out", type=options.PATH, default="figure.pdf", show_default=True, metavar="FILE", help="A .pdf or .png file."
)
def command(
    images: tuple[str, ...],
    suite: str | None,
    effect: str | None,
    severity: float | None,
    titles: tuple[str, ...],
    row_titles: tuple[str, ...],
    no_input: bool,
    no_ground_truth: bool,
    scores: bool,
    plot_conf: float | None,
    width: float,
    out: Path,
    **arguments: Unpack[_Arguments],
) -> None:
    """Plot images by methods, with boxes, for a paper.

    Each argument is an image file or, with --suite or --source, an id. An id without a condition gets a row for each
    condition. Repeat --method, --preprocessor, --detector or --weights for a column each.
    """
    from weatherbench.suites.factory import get_default_suite

    suite_options = options.select_options(arguments, options.SuiteOptions)
    test_suite, references = None, list(images)
    if suite or arguments["source"]:
        test_suite = weatherbench.open_suite(suite or get_default_suite(arguments["source"]), **suite_options)
        if not references and (arguments["ids"] or arguments["limit"]):
            frame_lists = test_suite.plan.frames.values()
            references = list(dict.fromkeys(frame.id for frames in frame_lists for frame in frames))
    elif names := [name for name, value in suite_options.items() if value and name not in ("seed", "pixel_range")]:
        raise click.UsageError(f"--{names[0].replace('_', '-')} needs --suite or --source.")
    if not references:
        raise click.UsageError("Name image files, or select a suite's images by their ids, --ids or --limit.")
    with redirect_prints_to_stderr():
        path = weatherbench.plot_figure(
            references,
            prediction_options.load_methods(arguments, test_suite, has_effect=effect is not None),
            out,
            suite=test_suite,
            effect=effect,
            severity=severity,
            seed=arguments["seed"] or 0,
            pixel_range=arguments["pixel_range"] if test_suite is None else None,
            titles=titles or None,
            row_titles=row_titles or None,
            show_input=not no_input,
            show_ground_truth=not no_ground_truth,
            show_scores=scores,
            plot_conf=plot_conf,
            width=width,
        )
    click.echo(path)

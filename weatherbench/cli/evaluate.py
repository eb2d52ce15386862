from pathlib import Path
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import method_options, options
from weatherbench.cli.output import echo_error_types, echo_json, echo_record, redirect_prints_to_stderr

GATE_FAILED_STATUS = 3  # 1 is an error, and 2 a usage error
Thresholds = dict[str | None, float]


class _Arguments(options.SuiteOptions, options.AttributeOptions, method_options.MethodOptions):
    pass


def _parse_thresholds(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Thresholds:
    thresholds: Thresholds = {}
    for value in values:
        condition, _, fraction = value.rpartition("=")
        try:
            thresholds[condition.strip() or None] = options.parse_fraction(fraction)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error
    if len(thresholds) < len(values):
        raise click.BadParameter(f"give each condition's threshold once, got {list(values)}.")
    return thresholds


def _build_threshold_option(flag: str, help: str) -> options.Decorator:
    return click.option(flag, multiple=True, callback=_parse_thresholds, metavar="[CONDITION=]FRACTION", help=help)


@click.command("eval")
@click.option("--suite", metavar="RECIPE|DIR", help="A recipe, or a stored suite.  [default: the one generated last]")
@options.source
@options.selection
@options.attributes
@options.rendering
@method_options.methods
@options.execution
@options.protocol
@click.option("--ssim", is_flag=True, help="Measure SSIM too.")
@options.show_errors
@_build_threshold_option("--min-map50", "Fail if any condition, or the one named, is below this: 20% or fog-high=5%.")
@_build_threshold_option(
    "--min-rpc", "Fail if the adverse mean, or the condition named, retains less of the clear score."
)
@click.option("--baseline", type=options.PATH, metavar="RUN", help="Fail if significantly below this run.")
@click.option("--out", type=options.PATH, metavar="DIR", help="The run directory.  [default: a new one in runs]")
@options.as_json
def command(
    suite: str | None,
    workers: int | None,
    engine: str,
    protocol: str | None,
    ssim: bool,
    show_errors: bool | None,
    min_map50: Thresholds,
    min_rpc: Thresholds,
    baseline: Path | None,
    out: Path | None,
    as_json: bool,
    **arguments: Unpack[_Arguments],
) -> None:
    """Score a preprocessor and a detector under every condition.

    Repeat --method, --preprocessor, --detector or --weights to score each combination in one pass. The same command
    resumes an interrupted run. A run that fails a threshold or its baseline is still written, and the exit status is 3.
    """
    from weatherbench.utils.formatting import remove_control_characters

    test_suite = weatherbench.open_suite(
        suite,
        **options.select_options(arguments, options.SuiteOptions),
        **options.select_options(arguments, options.AttributeOptions),
    )
    gate = weatherbench.Gate(min_map50, min_rpc, baseline)
    gate.check_plan(test_suite.plan, protocol, out)
    with redirect_prints_to_stderr():
        runs = weatherbench.evaluate_all(
            test_suite,
            method_options.load_methods(arguments, test_suite),
            protocol=protocol,
            ssim=ssim,
            out=out,
            batch_size=arguments["batch_size"],
            workers=workers,
            engine=engine,
        )
    show_errors = options.resolve_show_errors(show_errors, arguments, as_json)
    if as_json and len(runs) > 1:
        echo_json([run.record for run in runs])
    else:
        for index, run in enumerate(runs):
            if index > 0:
                click.echo()
            echo_record(run.record, as_json)
            if show_errors:
                echo_error_types(run)
    if failures := [f"FAILED {run.record.method.name}, {failure}" for run in runs for failure in gate.failures(run)]:
        click.echo("\n".join(map(remove_control_characters, failures)), err=True)
        raise SystemExit(GATE_FAILED_STATUS)

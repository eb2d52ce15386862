from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import click

import weatherbench
from weatherbench.cli import options
from weatherbench.cli.output import echo_error_types, echo_record
from weatherbench.memory import disable_blas_spinning


class _Arguments(options.SuiteOptions, options.AttributeOptions):
    split: str | None
    name: str | None
    without: tuple[str, ...]
    trained_on: str | None


@click.command("score")
@click.argument("run_dir", type=options.PATH, required=False)
@click.option("--suite", metavar="RECIPE|DIR", help="The suite that the predictions are of.")
@options.source
@click.option("--predictions", type=options.PATH, help="A COCO results file; with --suite, a directory of them.")
@click.option("--split", metavar="NAME", help="The split that the predictions are of, such as val.  [default: test]")
@options.selection
@options.attributes
@options.rendering
@click.option("--name", help="The method's name in tables.")
@click.option("--without", multiple=True, metavar="CLASS", help="A class that the detector lacks, such as Cyclist.")
@options.trained_on
@options.protocol
@click.option("--iou", type=float, help="The IoU threshold of a match.  [default: the protocol's]")
@click.option("--out", type=options.PATH, metavar="DIR", help="Write a run to this directory.")
@options.show_errors
@options.as_json
def command(
    run_dir: Path | None,
    suite: str | None,
    predictions: Path | None,
    protocol: str | None,
    iou: float | None,
    out: Path | None,
    show_errors: bool | None,
    as_json: bool,
    **arguments: Unpack[_Arguments],
) -> None:
    """Score saved predictions, or a run under another protocol.

    \b
      weatherbench score --source DIR|COCO.json --predictions RESULTS.json
      weatherbench score --suite SUITE_DIR --predictions DIR --name NAME
      weatherbench score RUN_DIR --protocol NAME
    """
    disable_blas_spinning()
    attribute_options = options.select_options(arguments, options.AttributeOptions)
    show_errors = options.resolve_show_errors(show_errors, attribute_options, as_json)
    if show_errors and not (out or suite):  # error types are computed from a saved run
        out = Path(click.get_current_context().with_resource(TemporaryDirectory()))
    if run_dir and not (suite or predictions):
        _reject_other_options(arguments, (), "RUN_DIR")
        record = weatherbench.rescore(run_dir, protocol, iou=iou, out=out)
    elif suite and predictions and not run_dir:
        suite_options = options.select_options(arguments, options.SuiteOptions)
        run = weatherbench.score_suite(
            weatherbench.open_suite(suite, split=arguments["split"] or "test", **suite_options, **attribute_options),
            predictions,
            arguments["name"] or predictions.resolve().name,
            protocol=protocol,
            iou=iou,
            without=arguments["without"],
            trained_on=arguments["trained_on"],
            out=out,
        )
        record, out = run.record, run.folder
    elif isinstance(source := arguments["source"], str) and predictions and not run_dir:
        accepted_keys = ("source", "split", "limit", "ids", "name", "without", "label_size", "pixel_range")
        _reject_other_options(arguments, (*accepted_keys, *attribute_options), "--source alone")
        from weatherbench.metrics.results_file import prefetch_results

        with prefetch_results(predictions):  # overlaps the imports that `weatherbench.score` triggers
            record = weatherbench.score(
                source,
                predictions,
                split=arguments["split"],
                protocol=protocol,
                iou=iou,
                limit=arguments["limit"],
                ids=arguments["ids"],
                without=arguments["without"],
                name=arguments["name"],
                out=out,
                **options.select_options(arguments, options.DecodingOptions),
                **attribute_options,
            )
    else:
        raise click.UsageError("Give a RUN_DIR alone, or --predictions with --source or --suite.")
    echo_record(record, as_json)
    if show_errors and out:
        echo_error_types(weatherbench.open_run(out))


def _reject_other_options(arguments: _Arguments, accepted_keys: tuple[str, ...], usage: str) -> None:
    keys = [key for key, value in arguments.items() if key not in accepted_keys and value not in (None, ())]
    if keys:
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in keys)
        raise click.UsageError(f"{flags} cannot be used with {usage}.")

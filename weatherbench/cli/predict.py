from pathlib import Path
from typing import Literal, Unpack

import click

import weatherbench
from weatherbench.cli import method_options, options, prediction_options
from weatherbench.cli.output import redirect_prints_to_stderr


@click.command("predict")
@click.argument("sources", nargs=-1, required=True, type=options.PATH, metavar="IMAGE|DIR|VIDEO...")
@method_options.methods
@prediction_options.effect
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="The seed of the effect.")
@options.pixel_range
@click.option(
    "--view",
    type=click.Choice(["side-by-side", "output", "none"]),
    default="side-by-side",
    show_default=True,
    help="Annotated files show the input and the preprocessed image, or only the latter, or are not written.",
)
@prediction_options.plot_conf
@options.workers
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="The output directory.")
def command(
    sources: tuple[Path, ...],
    effect: str | None,
    severity: float | None,
    seed: int,
    pixel_range: list[float] | None,
    view: Literal["side-by-side", "output", "none"],
    plot_conf: float | None,
    workers: int | None,
    out: Path,
    **arguments: Unpack[method_options.MethodOptions],
) -> None:
    """Run a method on images or videos.

    It writes predictions.json, in COCO's results format, and an annotated copy of each input. A preprocessor or an
    effect also works without a detector. Name trained weights as NAME@RECIPE, such as erup@streets-adverse.
    """
    with redirect_prints_to_stderr():
        methods = prediction_options.load_methods(arguments, None, has_effect=effect is not None)
        if len(methods) > 1:
            raise click.UsageError(f"predict runs one method, got {len(methods)}. `weatherbench figure` shows several.")
        output = weatherbench.predict(
            sources,
            methods[0],
            out,
            effect=effect,
            severity=severity,
            seed=seed,
            view=view,
            plot_conf=plot_conf,
            pixel_range=pixel_range,
            batch_size=arguments["batch_size"],
            workers=workers,
        )
    click.echo(f"{output.predictions_path} (images: {output.image_count:,}, detections: {output.detection_count:,})")
    if len(paths := list(output.annotated_paths.values())) == 1:
        click.echo(paths[0])
    elif paths:
        click.echo(f"{out} (annotated files: {len(paths):,})")

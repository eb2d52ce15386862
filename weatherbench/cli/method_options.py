"""The options that name methods, for the commands that run them."""

import json
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal, TypedDict

import click

import weatherbench
from weatherbench.cli import options


class MethodSettings(TypedDict):
    """The keywords of `load_method` that apply to every method of a command."""

    preprocessor_settings: dict[str, Any] | None
    name: str | None
    imgsz: int | None
    conf: float
    nms_iou: float | None
    class_map: dict[str, str]
    trained_on: str | None
    trained_ids: list[str] | None
    precision: Literal["float32", "float16", "bfloat16"]
    device: str
    preprocessor_size: Literal["detector", "source"] | None
    download: bool


class MethodOptions(MethodSettings):
    """The values of `methods`."""

    method: tuple[str, ...]
    preprocessor: tuple[str, ...]
    detector: tuple[str, ...]
    weights: tuple[Path, ...]
    preprocessor_weights: tuple[Path, ...]
    batch_size: int | None


def _parse_class_map(context: click.Context, option: click.Parameter, value: str | None) -> dict[str, str]:
    pairs = [[name.strip() for name in pair.split("=")] for pair in (value or "").split(",") if pair.strip()]
    if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        raise click.BadParameter(
            f"expected DETECTOR_CLASS=SUITE_CLASS,... with each detector class once, got {value!r}."
        )
    return dict(pairs)


def _parse_settings(context: click.Context, option: click.Parameter, value: str | None) -> dict[str, Any] | None:
    if value is None:
        return None
    with suppress(json.JSONDecodeError):
        if isinstance(settings := json.loads(value), dict):
            return settings
    raise click.BadParameter(f'expected a JSON object such as {{"width": 8}}, got {value!r}.')


methods = options.combine_options(
    click.option(
        "--method", multiple=True, metavar="NAME", help="A preprocessor and detector; see `weatherbench list methods`."
    ),
    click.option("--preprocessor", multiple=True, metavar="SPEC", help="See `weatherbench list preprocessors`."),
    click.option("--detector", multiple=True, metavar="SPEC", help="See `weatherbench list detectors`."),
    click.option("--weights", type=options.PATH, multiple=True, metavar="FILE", help="A checkpoint of a whole method."),
    click.option(
        "--preprocessor-weights",
        type=options.PATH,
        multiple=True,
        metavar="FILE",
        help="A state dict or checkpoint for --preprocessor file.py:Class.",
    ),
    click.option(
        "--preprocessor-settings",
        callback=_parse_settings,
        metavar="JSON",
        help="The keyword arguments of that class, for a state dict.",
    ),
    click.option(
        "--preprocessor-size",
        type=click.Choice(["detector", "source"]),
        help="Run a preprocessor network at the detector's input size, or the source's.  [default: by network]",
    ),
    click.option("--download", is_flag=True, help="Download the published weights that --preprocessor names."),
    click.option("--name", help="The method's name in tables."),
    click.option(
        "--imgsz",
        type=int,
        metavar="N",
        help="The long edge of the detector's input, rounded up to its stride.  [default: as trained]",
    ),
    click.option("--conf", type=float, default=0.001, show_default=True, help="The score threshold."),
    click.option(
        "--nms-iou",
        type=float,
        help="The IoU threshold of NMS.  [default: the model's own; 0.7 for Ultralytics, 0.5 for YOLOv3]",
    ),
    click.option(
        "--class-map", callback=_parse_class_map, metavar="A=B,...", help="The detector's class A is the suite's B."
    ),
    options.trained_on,
    click.option(
        "--trained-ids",
        type=options.PATH,
        callback=options.read_id_list,
        metavar="FILE",
        help="The ids of the images that external weights were trained on.",
    ),
    click.option(
        "--precision",
        type=click.Choice(["float32", "float16", "bfloat16"]),
        default="float32",
        show_default=True,
        help="The data type of inference.",
    ),
    click.option(
        "--device",
        default="auto",
        show_default=True,
        metavar="auto|cpu|cuda[:N]|mps",
        help="The device of inference, or several, as cuda:0,cuda:1.",
    ),
    click.option(
        "--batch-size", type=options.COUNT, metavar="N", help="Images per batch.  [default: by device and image size]"
    ),
)


def load_methods(arguments: MethodOptions, suite: "weatherbench.Suite | None") -> "list[weatherbench.Method]":
    """Load each combination of the components that `arguments` name, with the latest weights for `suite`.

    Several methods and their weights are paired in order, as are several preprocessors and theirs.
    """
    settings = options.select_options(arguments, MethodSettings)
    combinations = product(
        _pair_with_weights(arguments["method"], arguments["weights"], "method", "weights"),
        _pair_with_weights(
            arguments["preprocessor"], arguments["preprocessor_weights"], "preprocessor", "preprocessor-weights"
        ),
        arguments["detector"] or [None],
    )
    return [
        weatherbench.load_method(
            name,
            weights=checkpoint,
            preprocessor=preprocessor,
            preprocessor_weights=preprocessor_weights,
            detector=detector,
            recipe=suite,
            **settings,
        )
        for (name, checkpoint), (preprocessor, preprocessor_weights), detector in combinations
    ]


def _pair_with_weights(
    names: tuple[str, ...], files: tuple[Path, ...], name_flag: str, file_flag: str
) -> list[tuple[str | None, Path | None]]:
    if len(names) <= 1 or len(files) <= 1:
        return list(product(names or [None], files or [None]))
    if len(names) != len(files):
        raise click.UsageError(
            f"Got {len(names)} --{name_flag} and {len(files)} --{file_flag}. Give one file per {name_flag}."
        )
    return list(zip(names, files, strict=True))

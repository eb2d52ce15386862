"""Command-line options for the paths of the benchmarks' data and peers."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import BenchmarkInputs

DEFAULT_INPUT_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


class PathOption(NamedTuple):
    flag: str
    destination: str  # the attribute of the parsed arguments
    default: Path
    description: str


KITTI = PathOption("--kitti", "kitti", DEFAULT_INPUT_DIRECTORY / "data/kitti", "the KITTI object detection directory")
VOC = PathOption("--voc", "voc", DEFAULT_INPUT_DIRECTORY / "data/voc", "the Pascal VOC directory")
DETECTOR = PathOption(
    "--detector",
    "detector",
    DEFAULT_INPUT_DIRECTORY / "reference/yolov8n-kitti-sample.pt",
    "an Ultralytics YOLOv8n checkpoint trained on KITTI",
)
IMGAUG_SCRIPT = PathOption(
    "--imgaug-script",
    "imgaug_script",
    DEFAULT_INPUT_DIRECTORY / "reference/imgaug_weather.py",
    "the script that renders imgaug's fog, rain and snow",
)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the shared path options. `description` is the text of `--help`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option in (KITTI, VOC, DETECTOR, IMGAUG_SCRIPT):
        help_text = f"{option.description} [default: %(default)s]"
        parser.add_argument(option.flag, dest=option.destination, type=Path, default=option.default, help=help_text)
    parser.add_argument("--imgaug-python", default=sys.executable, help="the Python of an environment with imaug")
    return parser


def validate_paths(arguments: argparse.Namespace, required_options: Iterable[PathOption]) -> None:
    """Exit with one message for each of `required_options` whose path in `arguments` does not exist."""
    messages = []
    for option in dict.fromkeys(required_options):
        path = vars(arguments)[option.destination]
        if not path.exists():
            messages.append(f"{option.flag}: {path} does not exist. Pass the path of {option.description}.")
        if option is IMGAUG_SCRIPT and shutil.which(arguments.imgaug_python) is None:
            messages.append(f"--imgaug-python: {arguments.imgaug_python} is not an executable.")
    if messages:
        sys.exit("\n".join(messages))


@contextmanager
def open_inputs(arguments: argparse.Namespace, required_options: Iterable[PathOption]) -> Iterator[BenchmarkInputs]:
    """Yield the paths in `arguments` and a temporary directory, after validating those of `required_options`."""
    validate_paths(arguments, required_options)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["WEATHERBENCH_HOME"] = f"{temporary_directory}/home"
        yield BenchmarkInputs(
            kitti_directory=arguments.kitti.resolve(),
            voc_directory=arguments.voc.resolve(),
            detector_path=arguments.detector.resolve(),
            imgaug_script=arguments.imgaug_script.resolve(),
            imgaug_python=arguments.imgaug_python,
            temporary_directory=Path(temporary_directory),
        )

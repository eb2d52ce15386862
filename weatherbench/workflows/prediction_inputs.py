"""The inputs of `predict` and `plot_figure`: image and video files, their effect, and the plot threshold."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from weatherbench.datasets.listing import list_visible_paths, normalize_image_id
from weatherbench.errors import UserError
from weatherbench.methods.method import Method
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.structures.images import Image
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.suites.plan import derive_image_seed
from weatherbench.utils.output_directory import read_output_hashes
from weatherbench.weather.effects import WeatherEffect, find_effect

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".3gp"}
)
OUTPUT_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")  # an image in another format is written as PNG
DEFAULT_PLOT_CONF = 0.25


class InputFile(NamedTuple):
    """An image or a video."""

    path: Path
    name: str  # a relative POSIX path, unique among the inputs

    @property
    def is_video(self) -> bool:
        """Whether its suffix is that of a video."""
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def list_input_files(sources: Sequence[Path]) -> list[InputFile]:
    """Return the images and videos that `sources` name or contain, except earlier outputs in a subdirectory.

    Names are relative to the deepest directory that contains all of `sources`.
    """
    paths: list[Path] = []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source} does not exist.")
        source_paths = list(_iterate_media_paths(source, ()))
        if not source_paths:
            suffixes = ", ".join([*sorted(IMAGE_SUFFIXES), *sorted(VIDEO_SUFFIXES)])
            problem = "contains no image or video" if source.is_dir() else "is not an image or a video"
            raise UserError(f"{source} {problem}. The supported suffixes are {suffixes}.")
        paths += source_paths
    if not paths:
        raise UserError("source must name at least one image, video or directory, but is empty.")
    # `abspath` removes `..` and, unlike `resolve`, keeps the name of a symbolic link.
    root = os.path.commonpath([os.path.abspath(source if source.is_dir() else source.parent) for source in sources])  # noqa: PTH100
    paths_by_name = {_escape_name(Path(os.path.relpath(path, root)).as_posix()): path for path in paths}
    return [InputFile(path, name) for name, path in paths_by_name.items()]


def _iterate_media_paths(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            yield path
    elif (directory := path.resolve()) not in ancestors:  # a symbolic link can form a cycle
        output_paths = {path / name for name in read_output_hashes(path)} if ancestors else set()
        for child in list_visible_paths(path):
            descendants = _iterate_media_paths(child, (*ancestors, directory))
            yield from (descendant for descendant in descendants if descendant not in output_paths)


def _escape_name(name: str) -> str:
    """Return `name` with each byte that is not UTF-8, and so cannot be stored in JSON, as `%XX`."""
    return "".join(f"%{ord(char) - 0xDC00:02X}" if "\udc80" <= char <= "\udcff" else char for char in name)


def assign_output_names(files: Sequence[InputFile]) -> dict[str, str]:
    """Return the name of the annotated file for the name of each of `files`.

    No two are equal on a file system that ignores case. A file whose format is written as it is keeps its name.
    """
    preferred_names = {file.name: _get_preferred_name(file) for file in files}
    output_names, used_keys = {}, set[str]()
    for name, preferred in sorted(preferred_names.items(), key=lambda item: item[0] != str(item[1])):
        for number in count(1):
            output_names[name] = str(preferred.with_stem(f"{preferred.stem}-{number}") if number > 1 else preferred)
            if (key := unicodedata.normalize("NFC", output_names[name]).casefold()) not in used_keys:
                used_keys.add(key)
                break
    return output_names


def _get_preferred_name(file: InputFile) -> PurePosixPath:
    name = PurePosixPath(file.name)
    if name.suffix.lower() in OUTPUT_IMAGE_SUFFIXES:
        return name
    return name.with_suffix(".mp4" if file.is_video else ".png")


def resolve_plot_conf(plot_conf: float | None, method: Method) -> float:
    """Return the score above which boxes of `method` are drawn: `plot_conf`, or else a `conf` that the user set."""
    conf = method.inference.conf
    has_custom_conf = conf != InferenceSettings().conf
    if plot_conf is None:
        return conf if has_custom_conf else DEFAULT_PLOT_CONF
    if not 0 <= plot_conf <= 1:
        raise UserError(f"plot_conf must be in [0, 1], got {plot_conf}.")
    if has_custom_conf and plot_conf < conf:
        raise UserError(f"plot_conf is {plot_conf}, but conf is {conf}, which removes the boxes between. Lower --conf.")
    return plot_conf


@dataclass(frozen=True)
class InputEffect:
    """An effect at one severity, or none."""

    effect: WeatherEffect | None
    severity: float
    seed: int

    @classmethod
    def from_arguments(cls, spec: str | None, severity: float | None, seed: int) -> Self:
        """Load the effect `spec`, and validate `severity` for it."""
        if spec is None:
            if severity is not None:
                raise UserError(f"severity is {severity}, but there is no effect. Name one with --effect.")
            return cls(None, 0, seed)
        effect = find_effect(spec)
        if effect.entry.needs_depth:
            raise UserError(f"The effect {spec} needs depth, which only a suite has. Use `eval` or `figure --suite`.")
        if severity is not None and not effect.entry.takes_severity:
            raise UserError(f"The effect {spec} takes no severity, got {severity}.")
        if severity is None and not effect.entry.is_external:
            raise UserError(f"The effect {spec} needs a --severity, {effect.format_severity_range()}.")
        severity = 1.0 if severity is None else severity
        effect.check_severity(severity)
        return cls(effect, severity, seed)

    def render(self, image: Image, file_stem: str, frame_index: int = 0) -> Image:
        """Return `image`, the frame `frame_index` of the file `file_stem`, with the effect.

        An image gets the pixels that a suite renders for the id `file_stem`.
        """
        if self.effect is None:
            return image
        seed = derive_image_seed(self.seed, [self.effect.name], normalize_image_id(_escape_name(file_stem)))
        if self.effect.entry.varies_by_frame:
            seed = (seed + frame_index) % 2**31
        image.flags.writeable = False
        return self.effect(image, self.severity, seed)

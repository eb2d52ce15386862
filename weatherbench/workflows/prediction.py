"""Runs a method on unlabeled images and videos, and writes its detections and annotated copies."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from weatherbench.datasets.image_inputs import build_unlabeled_frame, check_pixel_range
from weatherbench.errors import UserError, get_by_name, import_extra
from weatherbench.evaluation.engine import InferenceEngine, SampleResult
from weatherbench.evaluation.evaluator import check_execution_arguments
from weatherbench.evaluation.stream import StreamInput, run_inference_stream
from weatherbench.methods.method import Method, build_class_indices
from weatherbench.ops.boxes import scale_boxes
from weatherbench.ops.image_io import IMAGE_SUFFIXES, MAX_FILE_BYTES, decode_image, encode_jpeg, read_image_header
from weatherbench.ops.pixel_ranges import PixelRangeOption, parse_pixel_range
from weatherbench.ops.png import encode_png
from weatherbench.ops.resize import get_image_size
from weatherbench.ops.visualization import build_detection_boxes, convert_for_display, draw_boxes
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Image, PixelRange, Size
from weatherbench.suites.image_directories import is_dataset_image_directory
from weatherbench.utils.executors import get_cpu_count, map_in_threads
from weatherbench.utils.output_directory import stage_outputs
from weatherbench.utils.progress import track_progress
from weatherbench.utils.serialization import read_bytes
from weatherbench.workflows.prediction_inputs import (
    VIDEO_SUFFIXES,
    InputEffect,
    InputFile,
    assign_output_names,
    list_input_files,
    resolve_plot_conf,
)
from weatherbench.workflows.prediction_results import PREDICTIONS_FILE, ResultsWriter

if TYPE_CHECKING:
    from weatherbench.ops.video import DecodedFrame

MAX_ANNOTATION_THREADS = 8
# For each panel of a side-by-side video. Encoding two panels of 1080p would be the slowest step on the host.
MAX_VIDEO_PANEL_SIZE = Size(1280, 1280)

View = Literal["side-by-side", "output", "none"]


@dataclass(frozen=True)
class PredictionOutput:
    """What `predict` wrote."""

    predictions_path: Path
    annotated_paths: dict[str, Path]  # by the input's `file_name`
    image_count: int  # images and video frames
    detection_count: int


def predict(
    source: str | Path | Sequence[str | Path],
    method: Method,
    out: str | Path,
    *,
    effect: str | None = None,
    severity: float | None = None,
    seed: int = 0,
    view: View = "side-by-side",
    plot_conf: float | None = None,
    pixel_range: PixelRangeOption = None,
    batch_size: int | None = None,
    workers: int | None = None,
) -> PredictionOutput:
    """Run `method` on images and videos, and write `predictions.json` and an annotated copy of each to `out`.

    Args:
        source: An image, a video or a directory, which is searched recursively; or several of these.
        method: A result of `load_method`. It may lack a preprocessor or a detector.
        out: The output directory. Only unedited outputs of an earlier call are replaced.
        effect: The name or spec of a weather effect to render on each input first.
        severity: The strength of `effect`, in its unit.
        seed: The seed of `effect`.
        view: "side-by-side" shows the input left of the preprocessed image, "output" only the latter, and "none"
            writes only `predictions.json`.
        plot_conf: The score above which a box is drawn. None selects 0.25, or the method's `conf` if that was set.
        pixel_range: The maximum, or the minimum and maximum, of images with more than 8 bits per channel.
        batch_size: Images per batch. None derives it from the device and the image size.
        workers: The number of threads. None selects one for each core.

    Raises:
        UserError: If an input is invalid; nothing is written then. For a truncated or damaged video, the outputs are
            written first, with the frames that can be decoded.
    """
    get_by_name("view", view, dict.fromkeys(get_args(View)))
    if view == "none" and method.detector is None:
        raise UserError(f"With --view none there would be no output, since {method.info.name} has no detector.")
    check_execution_arguments(batch_size, workers)
    input_effect = InputEffect.from_arguments(effect, severity, seed)
    plot_conf, parsed_range = resolve_plot_conf(plot_conf, method), parse_pixel_range(pixel_range)
    sources = [source] if isinstance(source, str | os.PathLike) else source
    files = list_input_files([Path(path).expanduser() for path in sources])
    image_files = [file for file in files if not file.is_video]
    video_files = [file for file in files if file.is_video]
    if video_files:
        import_extra("av", "video")
    if parsed_range is None:
        check_pixel_range([file.path for file in image_files])
    directory = Path(out).expanduser()
    output_names = {} if view == "none" else assign_output_names(files)
    _check_output_directory(directory, output_names.values(), files)

    engine = InferenceEngine(method, build_class_indices(method), None, False, batch_size, keeps_images=view != "none")
    with (
        stage_outputs(directory, [*output_names.values(), PREDICTIONS_FILE]) as staging_directory,
        (staging_directory / PREDICTIONS_FILE).open("wb") as results_file,
    ):
        results = ResultsWriter(results_file, method.classes)
        staged_paths = {name: staging_directory / output_name for name, output_name in output_names.items()}
        predictor = _Predictor(engine, workers, input_effect, view, plot_conf, results, staged_paths)
        predictor.predict_images(image_files, parsed_range)
        damage_reports = [report for file in video_files if (report := predictor.predict_video(file))]
        results.finish()
    if damage_reports:
        raise UserError("\n".join([*damage_reports, f"The outputs in {directory} hold all frames that were decoded."]))
    annotated_paths = {file.name: directory / output_names[file.name] for file in files if output_names}
    return PredictionOutput(directory / PREDICTIONS_FILE, annotated_paths, results.image_count, results.detection_count)


def _check_output_directory(directory: Path, output_names: Iterable[str], files: Sequence[InputFile]) -> None:
    if directory.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not directory.is_dir():
        raise UserError(f"--out must be a directory, but {directory} is the name of an image or a video.")
    input_paths = {file.path.resolve() for file in files}
    for name in output_names:
        if (directory / name).resolve() in input_paths:
            raise UserError(f"The output {directory / name} would replace an input. Choose another --out.")
    if is_dataset_image_directory(directory, []):
        raise UserError(f"{directory} is among a data set's images, and would be read with them. Choose another --out.")


def _select_video_panel_size(frame_size: Size, preprocessed_size: Size) -> Size:
    """Return `frame_size`, reduced to `MAX_VIDEO_PANEL_SIZE` if that still holds `preprocessed_size`."""
    reduced_size = frame_size.fit_within(MAX_VIDEO_PANEL_SIZE)
    is_lossless = preprocessed_size.width <= reduced_size.width and preprocessed_size.height <= reduced_size.height
    return min(frame_size, reduced_size) if is_lossless else frame_size


@dataclass(frozen=True)
class _Predictor:
    engine: InferenceEngine
    workers: int | None
    effect: InputEffect
    view: View
    plot_conf: float
    results: ResultsWriter
    output_paths: dict[str, Path]  # by the input's name

    def predict_images(self, files: Sequence[InputFile], pixel_range: PixelRange | None) -> None:
        """Append the detections in the image `files` to `results`, and write their annotated copies."""

        def load_image(file: InputFile, data: bytes, size: Size) -> Image:
            image = decode_image(data, file.path, pixel_range)
            if get_image_size(image) != size:
                raise UserError(f"{file.path} has an orientation tag that decoders read differently. Save it upright.")
            return self.effect.render(image, file.path.stem)

        def read_file(file: InputFile) -> StreamInput:
            data = read_bytes(file.path, MAX_FILE_BYTES)
            size = read_image_header(data, file.path).size
            return StreamInput(build_unlabeled_frame(file.name, size), partial(load_image, file, data, size))

        def write_image(name: str, image: Image) -> None:
            path = self.output_paths[name]
            path.write_bytes(encode_png(image) if path.suffix.lower() == ".png" else encode_jpeg(image))

        with (
            track_progress("Predicting", len(files)) as advance_progress,
            closing(self._iterate_outputs(map(read_file, files), write_image)) as outputs,
        ):
            for file, (detections, _) in zip(files, outputs, strict=True):
                self.results.append_image(detections, file.name)
                advance_progress(1)

    def predict_video(self, file: InputFile) -> str | None:
        """Do the same for the frames of the video `file`. Return a report of its damage, if it has any."""
        from weatherbench.ops.video import VideoReader, convert_to_video_frame, open_video_writer

        pending_times: deque[float] = deque()

        def load_image(decoded: "DecodedFrame", index: int) -> Image:
            return self.effect.render(decoded.convert_to_image(), file.path.stem, index)

        def iterate_inputs() -> Iterator[StreamInput]:
            for index, decoded in enumerate(reader.iterate_frames()):
                pending_times.append(decoded.seconds)
                frame = build_unlabeled_frame(f"{file.name}, frame {index}", decoded.size)
                yield StreamInput(frame, partial(load_image, decoded, index))

        with ExitStack() as stack:
            reader = stack.enter_context(closing(VideoReader(file.path)))
            if self.view != "none":
                writer = stack.enter_context(open_video_writer(self.output_paths[file.name], reader))
            advance_progress = stack.enter_context(track_progress(file.name, reader.estimated_frame_count))
            outputs = self._iterate_outputs(
                iterate_inputs(), lambda _, image: convert_to_video_frame(image), is_video=True
            )
            for index, (detections, video_frame) in enumerate(stack.enter_context(closing(outputs))):
                seconds = pending_times.popleft()
                self.results.append_image(detections, file.name, index, round(seconds, 6))
                if video_frame is not None:
                    writer.write_frame(video_frame, seconds)
                advance_progress(1)
        return reader.damage and f"{file.path} is truncated or damaged: {reader.damage}."

    def _iterate_outputs[T](
        self, inputs: Iterable[StreamInput], encode_image: Callable[[str, Image], T], is_video: bool = False
    ) -> Generator[tuple[Detections, T | None], None, None]:
        """Yield the detections of each of `inputs`, and the result of `encode_image` for its id and annotated image."""
        classes = self.engine.method.classes

        def annotate(output: tuple[Image, SampleResult]) -> tuple[Detections, T | None]:
            image, result = output
            if self.view == "none":
                return result.detections, None
            panels = [image] if result.preprocessed_image is None else [image, result.preprocessed_image]
            panels = panels if self.view == "side-by-side" else panels[-1:]
            size = frame_size = get_image_size(image)
            if is_video and len(panels) > 1:
                size = _select_video_panel_size(frame_size, get_image_size(panels[1]))
            canvas = np.concatenate([convert_for_display(panel, size) for panel in panels], axis=1)
            detections = result.detections._replace(xyxy=scale_boxes(result.detections.xyxy, frame_size, size))
            draw_boxes(canvas[:, -size.width :], build_detection_boxes(detections, classes, self.plot_conf))
            return result.detections, encode_image(result.id, canvas)

        thread_count = min(self.workers or get_cpu_count(), MAX_ANNOTATION_THREADS)
        with closing(run_inference_stream(self.engine, inputs, self.workers)) as outputs:
            yield from map_in_threads(annotate, outputs, thread_count)

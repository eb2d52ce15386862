"""A qualitative figure for a paper: images in rows, and methods in columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weatherbench.datasets.image_inputs import INPUT_CONDITION, ImageInput, build_unlabeled_frame, load_image
from weatherbench.errors import UserError, get_by_name
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import InferenceEngine
from weatherbench.evaluation.evaluator import deduplicate_method_names
from weatherbench.methods.method import Method, build_class_indices
from weatherbench.ops.boxes import convert_xywh_to_xyxy
from weatherbench.ops.pixel_ranges import PixelRangeOption, parse_pixel_range
from weatherbench.ops.resize import get_image_size
from weatherbench.ops.visualization import (
    CLASS_COLORS,
    Color,
    PlotBox,
    convert_for_display,
    format_caption,
    get_class_color,
    select_plotted_detections,
)
from weatherbench.reports.renderers.figures import FIGURE_WIDTH_INCHES
from weatherbench.reports.renderers.image_grid import GridRow, Panel, render_image_grid
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.structures.images import Image
from weatherbench.structures.label_map import match_class_name
from weatherbench.structures.samples import Sample
from weatherbench.suites.image_directories import is_dataset_image_directory
from weatherbench.suites.suite import Suite
from weatherbench.utils.generated_files import check_replaceable, write_generated_files
from weatherbench.workflows.prediction_inputs import InputEffect, resolve_plot_conf

MAX_ROWS = 40
MAX_WIDTH_INCHES = 200  # of a PDF page


class _NamedBox(NamedTuple):
    xyxy: list[float]
    class_name: str
    score: float | None  # None for ground truth


class _Cell(NamedTuple):
    image: Image
    boxes: list[_NamedBox]


class _Column(NamedTuple):
    title: str
    cells: list[_Cell]


def plot_figure(
    images: Sequence[ImageInput],
    methods: Sequence[Method],
    out: str | Path,
    *,
    suite: Suite | None = None,
    effect: str | None = None,
    severity: float | None = None,
    seed: int = 0,
    pixel_range: PixelRangeOption = None,
    titles: Sequence[str] | None = None,
    row_titles: Sequence[str] | None = None,
    show_input: bool = True,
    show_ground_truth: bool = True,
    show_scores: bool = False,
    plot_conf: float | None = None,
    width: float = FIGURE_WIDTH_INCHES,
) -> Path:
    """Write a figure with a row for each of `images` and a column for each of `methods`, and return its path.

    A method's column shows its preprocessed image and its boxes. Images keep their full resolution.

    Args:
        images: Paths, PIL images or RGB uint8 arrays. With `suite`, "CONDITION/ID", or "ID" for all its conditions.
        methods: Results of `load_method`.
        out: The .pdf or .png file.
        suite: The suite that `images` refer to. Boxes then have its classes, as in `evaluate`.
        effect: Without `suite`, the name or spec of a weather effect to render on each image.
        severity: The strength of `effect`, in its unit.
        seed: The seed of `effect`.
        pixel_range: Without `suite`, the maximum, or minimum and maximum, of files with more than 8 bits per channel.
        titles: The title of each method's column. None selects the methods' names.
        row_titles: The title of each row. None selects the conditions of `suite`, or no titles.
        show_input: Whether the first column shows the input.
        show_ground_truth: With `suite`, whether the last column shows the ground truth, on the clear image if any.
        show_scores: Whether each box has a caption with its class and score.
        plot_conf: The score above which a box is drawn. None selects 0.25, or a method's `conf` if that was set.
        width: The width of the figure in inches.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".pdf", ".png"):
        raise UserError(f"The figure {path} must be a .pdf or .png file.")
    if not 0 < width <= MAX_WIDTH_INCHES:
        raise UserError(f"width must be in (0, {MAX_WIDTH_INCHES}] inches, got {width}.")
    if isinstance(images, str | os.PathLike) or not len(images) or not methods:
        raise UserError("images and methods must each be a list of at least one item.")
    check_replaceable(path)
    frames = [] if suite is None else [frame for frames in suite.plan.frames.values() for frame in frames]
    if path.suffix.lower() == ".png" and is_dataset_image_directory(path.parent, frames):
        raise UserError(f"{path} would be among the data set's images, and be read as one. Choose another --out.")
    if suite is None:
        samples = _load_samples(images, InputEffect.from_arguments(effect, severity, seed), pixel_range)
    elif (effect, severity, pixel_range) != (None, None, None):
        raise UserError("effect, severity and pixel_range apply to image files. A suite's recipe sets its own.")
    else:
        keys = [key for reference in images for key in _resolve_reference(suite, str(reference))]
        _check_row_count(len(keys))
        samples = [suite.sample(*key) for key in keys]
    if titles is None:
        titles = [method.info.name for method in deduplicate_method_names(methods)]
    if row_titles is None:
        row_titles = ["" if suite is None else sample.condition for sample in samples]
    for name, values, expected_count in (("titles", titles, len(methods)), ("row_titles", row_titles, len(samples))):
        if len(values) != expected_count:
            raise UserError(f"{name} must have {expected_count} items, got {len(values)}: {list(values)}.")

    columns = [_Column("Input", [_Cell(sample.image, []) for sample in samples])] if show_input else []
    for title, method in zip(titles, methods, strict=True):
        columns.append(_Column(title, list(_run_method(method, samples, suite, resolve_plot_conf(plot_conf, method)))))
    if suite is not None and show_ground_truth:
        columns.append(_Column("Ground truth", [_build_ground_truth_cell(sample, suite) for sample in samples]))
    colors, legend = _assign_colors(columns, suite)
    rows = [
        GridRow(title, [_build_panel(column.cells[index], colors, show_scores) for column in columns])
        for index, title in enumerate(row_titles)
    ]
    content = render_image_grid(rows, [column.title for column in columns], legend, width, path.suffix[1:].lower())
    write_generated_files({path: content})
    return path


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise UserError(f"A figure has at most {MAX_ROWS} rows, got {row_count}. Choose fewer images or conditions.")


def _load_samples(images: Sequence[ImageInput], effect: InputEffect, pixel_range: PixelRangeOption) -> list[Sample]:
    _check_row_count(len(images))
    samples = []
    for index, image in enumerate(images):
        name = Path(image).stem if isinstance(image, str | os.PathLike) else str(index)
        pixels = effect.render(load_image(image, parse_pixel_range(pixel_range)), name)
        pixels.flags.writeable = False
        samples.append(Sample(build_unlabeled_frame(name, get_image_size(pixels)), INPUT_CONDITION, pixels, None))
    return samples


def _resolve_reference(suite: Suite, reference: str) -> list[tuple[str, str]]:
    """Return the condition and the frame id of each sample of `suite` that `reference` denotes."""
    conditions, id_index = suite.plan.conditions, suite.build_id_index()
    prefix, separator, image_reference = reference.partition("/")
    if separator and (prefix in conditions or not Path(reference).is_file()):
        get_by_name("condition", prefix, conditions)
        (image_id,) = id_index.resolve_references([image_reference], "The list of images")
        return [(prefix, image_id)]
    (image_id,) = id_index.resolve_references([reference], "The list of images")
    return [(name, image_id) for name in conditions if image_id in {frame.id for frame in suite.plan.frames_of(name)}]


def _run_method(method: Method, samples: Sequence[Sample], suite: Suite | None, plot_conf: float) -> Iterator[_Cell]:
    if suite is None:
        classes, class_indices = method.classes, build_class_indices(method)
    else:
        accumulator = ResultAccumulator(suite, method)
        method, class_indices = accumulator.method, accumulator.class_indices
        classes = list(accumulator.label_map.classes)
    engine = InferenceEngine(method, class_indices, None, False, None, keeps_images=True)
    for sample in samples:
        (result,) = engine.run_batches(engine.prepare_samples([replace(sample, clear=None)]))  # skips image quality
        image = sample.image if result.preprocessed_image is None else result.preprocessed_image
        xyxy, scores, labels = select_plotted_detections(result.detections, plot_conf)
        boxes = list(map(_NamedBox, xyxy.tolist(), [classes[label] for label in labels], scores.tolist()))
        yield _Cell(convert_for_display(image, sample.frame.size), boxes)


def _build_ground_truth_cell(sample: Sample, suite: Suite) -> _Cell:
    ground_truth = GroundTruth.from_frames([sample.frame], suite.plan.labelling)
    xyxy = convert_xywh_to_xyxy(ground_truth.xywh)
    boxes = [
        _NamedBox(xyxy[row].tolist(), ground_truth.classes[ground_truth.label[row]], None)
        for row in np.flatnonzero(ground_truth.kind == AnnotationKind.OBJECT)
    ]
    return _Cell(sample.image if sample.clear is None else sample.clear, boxes)


def _assign_colors(columns: Sequence[_Column], suite: Suite | None) -> tuple[dict[str, Color], dict[str, Color]]:
    """Return the color of each class name in `columns`, and the legend, which has one name for equivalent ones."""
    names = sorted({box.class_name for column in columns for cell in column.cells for box in cell.boxes})
    # A suite's class has one color in all figures, if there are enough colors.
    classes = list(suite.plan.labelling.classes) if suite is not None else []
    if len(classes) > len(CLASS_COLORS):
        classes = [name for name in classes if name in names]
    for name in names:
        if match_class_name(name, classes) is None:
            classes.append(name)
    indices = {name: classes.index(match_class_name(name, classes) or name) for name in names}
    legend = {classes[index]: get_class_color(index) for index in sorted(indices.values())}
    return {name: get_class_color(index) for name, index in indices.items()}, legend


def _build_panel(cell: _Cell, colors: dict[str, Color], show_scores: bool) -> Panel:
    boxes = []
    for xyxy, class_name, score in cell.boxes:
        caption = class_name if score is None else format_caption(class_name, score)
        boxes.append(PlotBox(xyxy, colors[class_name], caption if show_scores else ""))
    return Panel(cell.image, boxes)

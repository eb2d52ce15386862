"""The table of one condition's detections, and its COCO results file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.ids import IdIndex
from weatherbench.datasets.listing import normalize_image_id
from weatherbench.errors import UserError
from weatherbench.metrics.results_file import CategoricalColumn, CocoCategory, CocoResult, ResultColumns, read_results
from weatherbench.ops.boxes import convert_xyxy_to_xywh
from weatherbench.structures.detections import Detections
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.label_map import match_class_name
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.serialization import find_key_line

BOX_DECIMALS, SCORE_DECIMALS = 3, 9  # of a detector's output in a run's results files
WRITE_CHUNK_ROWS = 2_000
MIN_THREADED_ROWS = 200_000


@dataclass(frozen=True)
class Predictions:
    """The detections of all images of one condition, as a table in COCO's box format."""

    image: NDArray[np.int64]  # indices into the ground truth's frames
    label: NDArray[np.int64]  # indices into the ground truth's classes
    score: NDArray[np.float64]
    xywh: NDArray[np.float64]  # N × 4, in source pixels

    @classmethod
    def from_detections(cls, image_detections: Sequence[Detections]) -> "Predictions":
        """Concatenate detections, rounded as in a results file, so that a run scores the same from that file.

        Args:
            image_detections: The detections of each of the ground truth's frames, in order; at least one item. Boxes
                are in source pixels, and labels index the ground truth's classes.
        """
        xyxy, scores, labels = (np.concatenate(column) for column in zip(*image_detections, strict=True))
        detection_counts = [len(detections.scores) for detections in image_detections]
        return cls(
            image=np.repeat(np.arange(len(image_detections)), detection_counts),
            label=labels.astype(np.int64),
            score=scores.round(SCORE_DECIMALS).astype(np.float64),
            xywh=convert_xyxy_to_xywh(xyxy.round(BOX_DECIMALS)).round(BOX_DECIMALS).astype(np.float64),
        )

    def select(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> "Predictions":
        """Return the predictions at `rows`, an index array or a boolean mask."""
        indices = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows  # `take` is several times as fast as `[]`
        columns = self.image, self.label, self.score, self.xywh
        map_columns = map_in_threads if len(indices) >= MIN_THREADED_ROWS else map
        return Predictions(*map_columns(lambda column: column.take(indices, axis=0), columns))


def read_predictions(path: Path, ground_truth: GroundTruth, id_index: IdIndex | None = None) -> Predictions:
    """Read a COCO results file, or a whole COCO file of detections.

    If the file names its images or categories, only the names count. Otherwise an `image_id` is a frame's number or,
    as text, its id.

    Args:
        path: The JSON file.
        ground_truth: The frames and classes that the result indexes.
        id_index: Resolves file names to frame ids. By default it knows the ids, without the source files' paths.

    Raises:
        UserError: If a detection has an unknown or ambiguous image or category, or an invalid number.
    """
    return resolve_results(path, read_results(path), ground_truth, id_index)


def resolve_results(
    path: Path, results: ResultColumns, ground_truth: GroundTruth, id_index: IdIndex | None = None
) -> Predictions:
    """Return the predictions in `results`, the content of `path`. Arguments and errors are `read_predictions`'."""
    if results.has_file_names:
        id_index = id_index or IdIndex((frame.id, None) for frame in ground_truth.frames)
        image = _resolve_file_names(path, results, ground_truth, id_index)
    else:
        image_ids = CategoricalColumn([image_id for image_id, _ in results.image_keys.values], results.image_keys.codes)
        frame_indices = _index_image_ids(path, set(image_ids.values), ground_truth)
        image = _look_up_indices(path, image_ids, "image_id", frame_indices, "the images scored")
    class_indices, classes = _index_categories(path, results.categories, ground_truth), ground_truth.classes
    class_description = ", ".join(f"{category_id} {classes[index]}" for category_id, index in class_indices.items())
    label = _look_up_indices(
        path, results.category_ids, "category_id", class_indices, f"the classes ({class_description})"
    )
    score, xywh = results.score, results.xywh
    if len(invalid_rows := np.flatnonzero(~np.isfinite(sum(xywh.T, score)))):
        raise UserError(f"{_format_location(path, 'bbox', invalid_rows[0])}: the box or the score is NaN or infinite.")
    if len(invalid_rows := np.flatnonzero((xywh[:, 2] < 0) | (xywh[:, 3] < 0))):
        location = _format_location(path, "bbox", invalid_rows[0])
        raise UserError(f"{location}: a bbox is [x, y, width, height], with no negative size.")
    return Predictions(image, label, score, xywh)


def _resolve_file_names(
    path: Path, results: ResultColumns, ground_truth: GroundTruth, id_index: IdIndex
) -> NDArray[np.int64]:
    """Return each detection's frame index by its file name. Another program's image numbers mean nothing here."""
    listed_names = _build_name_table(path, "image", [(image.id, image.file_name) for image in results.images])
    names = [file_name or listed_names.get(str(image_id), "") for image_id, file_name in results.image_keys.values]
    frame_indices = {frame.id: index for index, frame in enumerate(ground_truth.frames)}
    indices, names_by_id = {}, dict[str, str]()
    for name in dict.fromkeys(names):
        image_ids = id_index.match_file_name(name) if name else []
        if not name:
            problem = "it has no file_name, although other images in the file have one."
        elif len(image_ids) > 1:
            problem = f"file_name {name!r} matches both {image_ids[0]!r} and {image_ids[1]!r}. Give a longer path."
        elif not image_ids or image_ids[0] not in frame_indices:
            problem = (
                f"file_name {name!r} is not among the images scored, such as {ground_truth.frames[0].id!r}. "
                "If the results are of another split, choose it with --split. Directories in a file_name must agree "
                "with those in the labels."
            )
        elif (conflicting_name := names_by_id.setdefault(image_ids[0], name)) != name:
            problem = f"file_name {name!r} and {conflicting_name!r} both match the image {image_ids[0]!r}."
        else:
            indices[name] = frame_indices[image_ids[0]]
            continue
        detection_index = results.image_keys.find_first_row(names.index(name))
        raise UserError(f"{_format_location(path, 'image_id', detection_index)}: {problem}")
    return np.array([indices[name] for name in names], np.int64).take(results.image_keys.codes)


def _index_image_ids(path: Path, image_ids: set[int | str], ground_truth: GroundTruth) -> dict[int | str, int]:
    """Return the frame index of each known `image_id`. The texts of one file are all ids, or all frame numbers."""
    indices_by_number: dict[int | str, int] = {frame.number: index for index, frame in enumerate(ground_truth.frames)}
    if not (text_ids := {image_id for image_id in image_ids if isinstance(image_id, str)}):
        return indices_by_number
    indices_by_id = {frame.id: index for index, frame in enumerate(ground_truth.frames)}
    indices_by_text = {
        text: indices_by_id[normalize_image_id(text)] for text in text_ids if normalize_image_id(text) in indices_by_id
    }
    indices_by_number_text = {str(number): index for number, index in indices_by_number.items()}
    if len(indices_by_text) < len(text_ids) and text_ids <= indices_by_number_text.keys():
        indices_by_text = indices_by_number_text
    # `yolo val` writes a numeric stem as an integer, and any other as text.
    for index, frame in enumerate(ground_truth.frames):
        if frame.id.isdecimal() and int(frame.id) in image_ids and indices_by_number.get(int(frame.id), index) != index:
            raise UserError(
                f"{path} mixes text and integer image ids, so image_id {int(frame.id)} may be an image's number or the "
                f"id {frame.id!r}. Write every id as text, or add file_name."
            )
    return {**indices_by_number, **indices_by_text}  # type: ignore[dict-item]


def _index_categories(path: Path, categories: Sequence[CocoCategory], ground_truth: GroundTruth) -> dict[int, int]:
    """Return the class index of each known `category_id`: by name if there are `categories`, else by id."""
    if not categories:
        return {category_id: index for index, category_id in enumerate(ground_truth.label_map.ids)}
    indices, classes = {}, ground_truth.classes
    names = _build_name_table(path, "category", [(category.id, category.name) for category in categories])
    for category_id, name in names.items():
        if class_name := match_class_name(name, classes):
            if class_name != (conflicting_name := match_class_name(name, reversed(classes))):
                raise UserError(f"{path}: the category {name!r} matches both {class_name!r} and {conflicting_name!r}.")
            indices[int(category_id)] = classes.index(class_name)
    return indices


def _build_name_table(path: Path, kind: str, pairs: Sequence[tuple[int | str, str]]) -> dict[str, str]:
    """Return the name of each id in `pairs`, keyed by the id as text. An id with two names is an error."""
    names: dict[str, str] = {}
    for key, name in pairs:
        if (conflicting_name := names.setdefault(str(key), name)) != name:
            raise UserError(f"{path}: the {kind} id {key} has two names, {conflicting_name!r} and {name!r}.")
    return names


def _look_up_indices[T](
    path: Path, column: CategoricalColumn[T], key: str, indices_by_id: Mapping[T, int], description: str
) -> NDArray[np.int64]:
    for code, value in enumerate(column.values):
        if value not in indices_by_id:
            location = _format_location(path, key, column.find_first_row(code))
            raise UserError(f"{location}: {key} {value!r} is not among {description}.")
    return np.array([indices_by_id[value] for value in column.values], np.int64).take(column.codes)


def _format_location(path: Path, key: str, detection_index: int) -> str:
    return f"{path}, line {find_key_line(path, key, detection_index)} (detection {detection_index + 1})"


def write_predictions(path: Path, predictions: Predictions, ground_truth: GroundTruth) -> None:
    """Write `predictions` to `path` as a COCO results file, with the image and category ids of `ground_truth`."""
    write_atomic(path, _encode_predictions(predictions, ground_truth))


def _encode_predictions(predictions: Predictions, ground_truth: GroundTruth) -> Iterator[bytes]:
    """Yield the results file in chunks, so that only one chunk's Python objects exist at a time."""
    image_ids = np.array([frame.number for frame in ground_truth.frames], object)
    category_ids = np.array(ground_truth.label_map.ids)
    yield b"["
    for start in range(0, len(predictions.score), WRITE_CHUNK_ROWS):
        rows = slice(start, start + WRITE_CHUNK_ROWS)
        results = map(
            CocoResult,
            image_ids[predictions.image[rows]].tolist(),
            category_ids[predictions.label[rows]].tolist(),
            zip(*predictions.xywh[rows].T.tolist(), strict=True),
            predictions.score[rows].tolist(),
        )
        if start:
            yield b","
        yield msgspec.json.encode(list(results))[1:-1]
    yield b"]"

"""Thumbnails of a run's worst failures, stored in its directory so that a report needs neither suite nor weights."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import cv2
import numpy as np
import PIL.Image
from msgspec import Struct
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.ops.resize import get_image_size
from weatherbench.runs.record import CLEAR
from weatherbench.runs.store import GALLERY_DIRECTORY, Run
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.images import Image, Size
from weatherbench.structures.samples import Sample
from weatherbench.suites.suite import Suite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.out_of_memory import report_out_of_memory
from weatherbench.utils.paths import is_safe_file_name
from weatherbench.utils.serialization import read_json, write_json

GALLERY_INDEX_FILE = "index.json"
FAILURES_PER_CONDITION = 2
GALLERY_SCORE_THRESHOLD = 0.25  # of the detections that the gallery shows and counts; AP uses all
MAX_THUMBNAIL_SIZE = Size(560, 400)
JPEG_QUALITY = 78


class GalleryBox(Struct, frozen=True, array_like=True):
    """One box of a gallery image."""

    kind: Literal["hit", "miss", "alarm"]  # true positive, false negative, false positive
    name: str
    xywh: tuple[float, float, float, float]  # in the frame's pixels
    score: float | None = None


class GalleryImage(Struct, frozen=True):
    """One thumbnail of a failure case."""

    stage: Literal["clear", "degraded", "preprocessed"]
    file: str
    marks: list[GalleryBox] | None  # None where the run has no detections for this image


class FailureCase(Struct, frozen=True):
    """One frame under one condition, at each stage of the pipeline."""

    condition: str
    id: str
    size: Size
    errors: int  # false negatives and false positives
    pictures: list[GalleryImage]
    # At most one of these is set, and neither for clear itself or in a run without it.
    clear_errors: int | None = None  # of the same frame in clear
    expected_errors: float | None = None  # of a frame that clear lacks: those of as many objects at clear's error rates

    @property
    def damage(self) -> float:
        """The errors beyond those in clear, or all errors if there is no such reference."""
        return self.errors - (self.clear_errors or self.expected_errors or 0)


class _ConditionErrors:
    """The errors of one condition's confident detections, under the run's protocol."""

    def __init__(self, ground_truth: GroundTruth, predictions: Predictions, protocol: ScoringProtocol) -> None:
        self.ground_truth = ground_truth
        confident = predictions.select(predictions.score > GALLERY_SCORE_THRESHOLD)
        self.matches = matches = match_primary_variant(ground_truth, confident, protocol)
        tp_counts, self.fp_counts = (
            np.bincount(matches.image, outcomes, len(ground_truth.frames)).astype(np.int64)
            for outcomes in (matches.true_positives, matches.false_positives)
        )
        self.object_counts = matches.object_counts.sum_by_image()
        self.fn_counts = self.object_counts - tp_counts
        self.error_counts = self.fn_counts + self.fp_counts

    def estimate_error_counts(self, object_counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the errors that other images with `object_counts` would have at this condition's error rates."""
        miss_rate = self.fn_counts.sum() / max(self.object_counts.sum(), 1)
        return object_counts * float(miss_rate) + float(self.fp_counts.mean())

    def build_boxes(self, image_index: int) -> list[GalleryBox]:
        """Return the true positives, false positives and false negatives of the image `image_index`."""
        ground_truth, matches, classes = self.ground_truth, self.matches, self.ground_truth.classes
        assert matches.xywh is not None and matches.matched_ground_truth is not None and matches.criteria is not None
        rows = np.flatnonzero((matches.image == image_index) & (matches.true_positives + matches.false_positives > 0))
        boxes = [
            GalleryBox(
                "hit" if matches.true_positives[row] else "alarm",
                classes[matches.label[row]],
                tuple(matches.xywh[row].tolist()),
                matches.score[row].item(),
            )
            for row in rows
        ]
        object_rows = np.flatnonzero((ground_truth.image == image_index) & matches.criteria.is_object)
        for row in np.setdiff1d(object_rows, matches.matched_ground_truth[rows]):
            boxes.append(GalleryBox("miss", classes[ground_truth.label[row]], tuple(ground_truth.xywh[row].tolist())))
        return boxes


@report_out_of_memory("the gallery", "The run and its scores are saved, without example images.")
def save_gallery(
    run: Run, suite: Suite, predictions: Mapping[str, Predictions], preprocess: Callable[[Sample], Image]
) -> None:
    """Write the gallery of a run. The index is written last, so a gallery that has one is complete.

    Args:
        run: The finished run, whose directory lock the caller holds.
        suite: The suite that `run` was evaluated on.
        predictions: The predictions by condition.
        preprocess: Returns the preprocessor's output for a sample.
    """
    gallery_directory, file_names = run.folder / GALLERY_DIRECTORY, dict[tuple[str, ...], str]()
    condition_errors = {
        name: _ConditionErrors(run.truths[name], condition_predictions, run.record.protocol)
        for name, condition_predictions in predictions.items()
    }
    conditions = suite.plan.conditions

    def save_thumbnail(image: Image, *key: str) -> str:
        if key not in file_names:
            file_names[key] = f"{len(file_names)}.jpg"
            write_atomic(gallery_directory / file_names[key], _encode_thumbnail(image))
        return file_names[key]

    def build_images(name: str, image_index: int, is_paired: bool) -> list[GalleryImage]:
        frame, frames_key = run.truths[name].frames[image_index], conditions[name].frames
        sample, gallery_images = suite.sample(name, frame.id), []
        if sample.clear is not None:
            clear_boxes = condition_errors[CLEAR].build_boxes(image_index) if is_paired else None
            gallery_images.append(
                GalleryImage("clear", save_thumbnail(sample.clear, frames_key, frame.id), clear_boxes)
            )
        if sample.clear is None or conditions[name].effect:
            gallery_images.append(GalleryImage("degraded", save_thumbnail(sample.image, name, frame.id, "in"), None))
        if run.record.method.preprocessor:
            gallery_images.append(
                GalleryImage("preprocessed", save_thumbnail(preprocess(sample), name, frame.id, "out"), None)
            )
        gallery_images[-1] = GalleryImage(
            gallery_images[-1].stage, gallery_images[-1].file, condition_errors[name].build_boxes(image_index)
        )
        return gallery_images

    def build_failure_cases(name: str) -> Iterator[FailureCase]:
        errors, clear = condition_errors[name], None if name == CLEAR else condition_errors.get(CLEAR)
        is_paired = clear is not None and conditions[CLEAR].frames == conditions[name].frames
        reference_counts = np.zeros(len(errors.error_counts))
        if clear:
            reference_counts[:] = clear.error_counts if is_paired else clear.estimate_error_counts(errors.object_counts)
        damages = errors.error_counts - reference_counts
        worst_indices = np.argsort(-damages, kind="stable")[:FAILURES_PER_CONDITION]
        for index in worst_indices[damages[worst_indices] > 0].tolist():
            frame = errors.ground_truth.frames[index]
            yield FailureCase(
                name,
                frame.id,
                frame.size,
                int(errors.error_counts[index]),
                build_images(name, index, is_paired),
                clear_errors=int(reference_counts[index]) if is_paired else None,
                expected_errors=float(reference_counts[index]) if clear and not is_paired else None,
            )

    if failures := [failure for name in condition_errors for failure in build_failure_cases(name)]:
        write_json(gallery_directory / GALLERY_INDEX_FILE, failures)


def read_gallery(run: Run) -> list[FailureCase]:
    """Return the failure cases of `run` by descending damage. The list is empty if it has no gallery."""
    index_path = run.folder / GALLERY_DIRECTORY / GALLERY_INDEX_FILE
    failures = read_json(index_path, list[FailureCase]) if index_path.exists() else []
    if unsafe_names := [
        image.file for failure in failures for image in failure.pictures if not is_safe_file_name(image.file)
    ]:
        raise UserError(f"{index_path} names {unsafe_names[0]!r}, which is not a valid gallery image file name.")
    return sorted(failures, key=lambda failure: -failure.damage)


def _encode_thumbnail(image: Image) -> bytes:
    """Return `image` as a JPEG of at most `MAX_THUMBNAIL_SIZE`."""
    size, buffer = get_image_size(image), io.BytesIO()
    thumbnail = cv2.resize(image, min(size, size.fit_within(MAX_THUMBNAIL_SIZE)), interpolation=cv2.INTER_AREA)
    PIL.Image.fromarray(thumbnail).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()

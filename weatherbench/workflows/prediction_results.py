"""Writes the `predictions.json` of `predict`, one image at a time."""

from collections.abc import Sequence
from typing import BinaryIO

import msgspec

from weatherbench.metrics.predictions import Predictions
from weatherbench.structures.detections import Detections

PREDICTIONS_FILE = "predictions.json"


class _Result(msgspec.Struct, omit_defaults=True, gc=False):
    """One detection in COCO's results format."""

    image_id: int
    file_name: str
    category_id: int
    category_name: str
    bbox: list[float]
    score: float
    frame_index: int | None = None
    seconds: float | None = None


class ResultsWriter:
    """Appends detections of `classes` to `file` as a JSON array, with a line for each image that has any."""

    def __init__(self, file: BinaryIO, classes: Sequence[str]) -> None:
        self._file, self._classes = file, classes
        self.image_count = self.detection_count = 0
        file.write(b"[")

    def append_image(
        self, detections: Detections, file_name: str, frame_index: int | None = None, seconds: float | None = None
    ) -> None:
        """Append the `detections` of the image `file_name` or, for a video, of its frame `frame_index` at `seconds`."""
        self.image_count += 1
        predictions = Predictions.from_detections([detections])
        columns = predictions.label.tolist(), predictions.xywh.tolist(), predictions.score.tolist()
        results = [
            _Result(self.image_count, file_name, label + 1, self._classes[label], xywh, score, frame_index, seconds)
            for label, xywh, score in zip(*columns, strict=True)
        ]
        if results:
            self._file.writelines([b",\n" if self.detection_count else b"\n", msgspec.json.encode(results)[1:-1]])
            self.detection_count += len(results)

    def finish(self) -> None:
        """End the array."""
        self._file.write(b"\n]\n")

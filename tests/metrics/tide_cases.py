"""Seeded scenes with every error type. `python -m benchmarks.tide --write-fixture` stores tidecv's values for them."""

from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.support import make_ground_truth, make_predictions
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation

FIXTURE_PATH = Path(__file__).with_name("tidecv_values.json")
CLASSES = ("car", "bus", "person")
LABEL_MAP = LabelMap(classes=dict.fromkeys(CLASSES, ClassRule()))


class Case(NamedTuple):
    seed: int
    iou: float = 0.5
    crowd_probability: float = 0.0
    scene_size: int = 400  # pixels; objects overlap more in a smaller scene
    background_count: int = 3  # the maximum in one image


CASES = {
    "plain": Case(1),
    "crowds": Case(2, crowd_probability=0.2, scene_size=150),
    "overlapping objects": Case(3, scene_size=80),
    "strict threshold": Case(4, iou=0.75),
    "loose threshold": Case(5, iou=0.3),
    "past the detection cap": Case(6, background_count=500),
}


def build_case(case, image_count=41):
    """Return the ground truth and the predictions of `case`. Only `Random.random` is stable across Python versions."""
    sample = Random(case.seed).random

    def sample_box():
        left, top = case.scene_size * sample(), case.scene_size * sample()
        return left, top, left + 30 + 60 * sample(), top + 30 + 60 * sample()

    def sample_class():
        return CLASSES[int(len(CLASSES) * sample())]

    images, rows = [], []
    for image in range(image_count):
        boxes = [
            Annotation(sample_class(), sample_box(), crowd=sample() < case.crowd_probability)
            for _ in range(int(8 * sample()))
        ]
        images.append(boxes)
        if sample() < 0.1:
            continue
        for box in boxes:
            for _ in range(int(4 * sample())):
                max_shift = 60 * sample() ** 2
                shifts = [max_shift * (sample() - 0.5) for _ in range(2)] * 2
                xyxy = [value + shift for value, shift in zip(box.xyxy, shifts, strict=True)]
                rows.append((image, box.name if sample() < 0.7 else sample_class(), sample(), xyxy))
        for _ in range(int(case.background_count * sample())):
            rows.append((image, sample_class(), sample() ** 2, sample_box()))
    ground_truth = make_ground_truth(images, LABEL_MAP)
    return ground_truth, make_predictions(ground_truth, rows)

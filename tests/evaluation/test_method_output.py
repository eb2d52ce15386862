"""What `evaluate` does with invalid output, dense images, reduced sizes and allocation failures."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.support import BLOCKS, Blocks, save_image, write_text
from weatherbench import Detections, UserError, evaluate, load_method, open_run, open_suite
from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor
from weatherbench.methods.preprocessors.networks import build_network
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import describe_preprocessor_size
from weatherbench.utils.out_of_memory import is_out_of_memory

ALLOCATION_FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.00 GB)"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 99 bytes."),
    MemoryError(),
]


@pytest.fixture
def suite(kitti):
    return open_suite("clear", kitti)


def evaluate_method(suite, detector=BLOCKS, preprocessor=None, **options):
    return evaluate(suite, load_method(detector=detector, preprocessor=preprocessor), **options).record


class TransformedBlocks(Blocks):
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return self.transform(*map(np.array, super().__call__(image)))


class FunctionDetector(BatchDetector):
    classes = Blocks.classes

    def __init__(self, function):
        super().__init__()
        self.function = function

    def detect(self, images, inference):
        return self.function(images)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda xyxy, scores, labels: (xyxy / xyxy.max(), scores, labels), "not fractions"),
        (lambda xyxy, scores, labels: (xyxy * 4, scores, labels), "another scale"),
        (lambda xyxy, scores, labels: (xyxy / 2, scores, labels), "another scale"),
        (lambda xyxy, scores, labels: (xyxy, scores - 5, labels), "logits"),
        (lambda xyxy, scores, labels: (xyxy, scores, (labels + 1) % 3), "off by one"),
        (lambda xyxy, scores, labels: (xyxy, np.array(Blocks.classes)[labels], scores), "numbers in scores, got 'Car'"),
        (lambda xyxy, scores, labels: (xyxy, [None] * 3, labels), "numbers in scores, got None"),
        (lambda xyxy, scores, labels: ([[1, 2], [3]], scores, labels), "three arrays"),
        (lambda xyxy, scores, labels: (xyxy, scores, [{}] * 3), "the label {}"),
    ],
)
def test_invalid_detector_output_is_rejected(suite, transform, message):
    with pytest.raises(UserError, match=message):
        evaluate_method(suite, TransformedBlocks(transform))


@pytest.mark.parametrize(
    ("box", "score", "label"), [([10, 100, 30, 64], 0.01, 0), ([-1] * 4, -1, -1), ([0] * 4, 0, -1)]
)
def test_half_clipped_boxes_and_filler_rows_are_accepted(suite, box, score, label):
    def append_row(xyxy, scores, labels):
        return [*xyxy, box], [*scores, score], [*labels, label]

    assert evaluate_method(suite, TransformedBlocks(append_row)).conditions["clear"].map50 == 1


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "one item for each of 1 images, not NoneType"),
        ([], "not 0 items"),
        ([{"boxes": []}], "not dict"),
        ([Detections(np.full((1, 4), 9.0), np.ones(1), np.array([-1]))], "the label -1"),
    ],
)
def test_invalid_batch_detector_output_is_rejected(suite, output, message):
    with pytest.raises(UserError, match=message):
        evaluate_method(suite, FunctionDetector(lambda images: output))


def test_an_invalid_working_size_is_rejected(suite):
    detector = FunctionDetector(None)
    detector.working_size = lambda size: 640
    with pytest.raises(UserError, match=r"working_size must return \(width, height\).*got 640"):
        evaluate_method(suite, detector)


def test_both_caps_are_raised_and_recorded_for_a_dense_image():
    image, rows = np.zeros((200, 200, 3), np.uint8), []
    for y, x in np.ndindex(20, 20):
        image[10 * y : 10 * y + 6, 10 * x : 10 * x + 6, 0] = 255
        rows.append(f"0 {(10 * x + 3) / 200} {(10 * y + 3) / 200} 0.03 0.03")
    save_image(Path("data/images/lot.png"), image)
    write_text("data/labels/lot.txt", "\n".join(rows))
    write_text("data/classes.txt", "Car\n")
    record = evaluate_method(open_suite("clear", "data"))
    assert record.conditions["clear"].map50 == 1
    assert (record.method.inference.max_detections, record.protocol.max_detections_per_class) == (800, 800)


class FixedSizePreprocessor(BatchPreprocessor):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def working_size(self, size):
        return self.size

    def forward(self, images):
        return images


@pytest.mark.parametrize(
    ("preprocessor", "imgsz", "expected"),
    [
        (FixedSizePreprocessor(Size(80, 40)), None, (80, 40)),
        (FixedSizePreprocessor(Size(80, 40)), 80, None),
        (FixedSizePreprocessor(Size(160, 72)), 320, None),  # the source has no more detail
        (lambda image: cv2.resize(image, (80, 36)), None, (80, 36)),
        ("clahe", None, None),
    ],
)
def test_a_size_below_the_detectors_is_recorded(suite, preprocessor, imgsz, expected):
    method = load_method(detector=BLOCKS, preprocessor=preprocessor, imgsz=imgsz)
    info = evaluate(suite, method).record.method
    assert info.preprocessor_size == expected
    assert ("reduces images to 80 ×" in (describe_preprocessor_size(info) or "")) == bool(expected)


@pytest.mark.parametrize("name", ["erup", "gdip", "ia-yolo", "wunet-fast"])
def test_a_network_of_any_size_runs_at_the_detectors_size(name):
    with torch.device("meta"):
        network = build_network(name, {})
    network.canvas = Size(64, 64)
    image, size = np.zeros((100, 400, 3), np.uint8), Size(400, 100)
    for detector, imgsz, expected in [(BLOCKS, None, (100, 400)), (BLOCKS, 200, (50, 200)), ("none", None, (16, 64))]:
        method = load_method(preprocessor="clahe", detector=detector, imgsz=imgsz)
        method = replace(method, preprocessor=replace(method.preprocessor, model=network))
        assert method.resize_input(image, size).shape[:2] == expected


@pytest.mark.parametrize("error", ALLOCATION_FAILURES)
def test_an_allocation_failure_halves_the_batch_or_stops(suite, error):
    def create_detector(max_batch_size):
        def detect(images):
            if len(images) > max_batch_size:
                raise error
            return [([], [], [])] * len(images)

        return FunctionDetector(detect)

    assert evaluate_method(suite, create_detector(1), batch_size=4).conditions["clear"].map50 == 0
    with pytest.raises(UserError, match="too little memory for one image"):
        evaluate_method(suite, create_detector(0))


def test_an_allocation_failure_in_the_gallery_keeps_the_run(suite, monkeypatch):
    monkeypatch.setattr("weatherbench.runs.gallery._encode_thumbnail", lambda image: np.empty(2**60, np.uint8))
    with pytest.raises(UserError, match="too little memory for the gallery"):
        evaluate_method(suite, FunctionDetector(lambda images: [([], [], [])] * len(images)), out="run")
    assert open_run("run").record.conditions["clear"].map50 == 0


def test_only_allocation_failures_are_recognized():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)
    assert not is_out_of_memory(RuntimeError("an illegal memory access was encountered"))

import math

import pytest
import torch

from tests.training.helpers import require_ultralytics
from weatherbench import UserError
from weatherbench.methods.detectors.networks import build_detector
from weatherbench.methods.detectors.yolov3 import ANCHORS
from weatherbench.methods.detectors.yolov3_loss import DetectionLevel, assign_anchors, compute_yolov3_loss
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.torch_utils.weights import count_parameters
from weatherbench.training.config import load_config

CPU_SETTINGS = load_config("yolov3", "cpu").detector.settings


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_background_outputs(image_count=1, input_size=64):
    """Return outputs for two classes, with each box at its anchor and an objectness near 0."""
    levels = []
    for anchors, stride in zip(torch.tensor(ANCHORS).float().view(3, 3, 2), (8, 16, 32), strict=True):
        logits = torch.zeros(image_count, 3, input_size // stride, input_size // stride, 7)
        logits[..., 4] = -30
        levels.append(DetectionLevel(logits, anchors, stride))
    return levels


def compute_loss_terms(levels, *targets):
    actual = compute_yolov3_loss(levels, torch.tensor(targets, dtype=torch.float32).view(-1, 6), 64)
    return {name: value.item() for name, value in actual.items()}


@pytest.mark.parametrize(("classes", "count"), [(5, 61_545_274), (10, 61_572_199)])
def test_parameter_counts_match_papers(classes, count):
    with torch.device("meta"):
        assert count_parameters(build_detector("yolov3", {}, list("abcdefghij")[:classes])) == count


def test_cpu_size_is_under_5_mb_in_float32():
    assert 4 * count_parameters(build_detector("yolov3", CPU_SETTINGS, ["a", "b", "c"])) < 5e6


def test_only_stock_ultralytics_architectures_are_built():
    require_ultralytics()
    assert count_parameters(build_detector("ultralytics", {}, list("abcde"))) == 3_011_823
    with pytest.raises(UserError, match="stock detectors"):
        build_detector("ultralytics", {"architecture": "../mine.yaml"}, ["a"])


def test_a_box_is_decoded_from_its_cell_and_anchor():
    level = create_background_outputs()[1]
    level.logits[0, 2, 1, 3, :4] = torch.tensor([math.log(3), 0, math.log(2), 0])  # anchor 59 × 119, row 1, column 3
    assert level.decode_boxes()[0, 2, 1, 3].tolist() == pytest.approx([60 - 59, 24 - 59.5, 60 + 59, 24 + 59.5])


def test_anchors_are_assigned_by_iou_threshold_or_best_iou():
    # The first box is the anchor 16 × 30 on its cell: IoU 0.27 with 10 × 13, 0.42 with 33 × 23, 0.26 with 30 × 61.
    actual = assign_anchors(create_background_outputs(), torch.tensor([[12.0, 5, 28, 35], [19, 19, 21, 21]]))
    assert actual.nonzero().tolist() == [[0, 0, 1], [0, 0, 2], [1, 0, 0]]


def test_loss_matches_manual_computation():
    levels, box = (
        create_background_outputs(image_count=2),
        [1, 1, 18, 10, 22, 14],
    )  # 4 × 4, inside the anchor 10 × 13 of row 1, column 2
    levels[0].logits[1, 0, 1, 2, 4:] = torch.tensor([0.0, 0, math.log(3)])
    levels[2].logits[0, 1, 0, 0, 4] = math.log(3)  # a false positive at 0.75
    classes = math.log(2) - 0.995 * math.log(0.75) - 0.005 * math.log(0.25)
    assert compute_loss_terms(levels, box) == pytest.approx(
        {
            "box": (2 - 16 / 64**2) * (1 - 16 / 130) / 2,
            "objectness": (math.log(2) * 0.5**2 + math.log(4) * 0.75**2) / 2,
            "class": classes / 2,
        },
        rel=1e-5,
    )


def test_unassigned_prediction_with_high_iou_is_ignored():
    levels, box = create_background_outputs(image_count=2), [0, 0, 18, 10, 22, 14]
    initial_loss = compute_loss_terms(levels, box)["objectness"]
    accurate_logits = torch.tensor([0, 0, math.log(4 / 16), math.log(4 / 30), 5])
    levels[0].logits[0, 1, 1, 2, :5] = accurate_logits
    assert compute_loss_terms(levels, box)["objectness"] == pytest.approx(initial_loss)
    levels[0].logits[1, 1, 1, 2, :5] = accurate_logits  # in an image without that box
    assert compute_loss_terms(levels, box)["objectness"] > initial_loss + 2


def test_last_target_wins_a_shared_anchor():
    levels, first_target, second_target = create_background_outputs(), [0, 0, 18, 10, 22, 14], [0, 1, 17, 10, 23, 14]
    assert (
        compute_loss_terms(levels, first_target, second_target)
        == compute_loss_terms(levels, second_target)
        != compute_loss_terms(levels, first_target)
    )


def test_image_without_targets_gives_finite_gradients():
    detector = build_detector("yolov3", CPU_SETTINGS, ["a"])
    sum(detector.compute_loss(torch.rand(2, 3, 64, 64), torch.zeros(0, 6)).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())


def test_detections_are_invariant_to_batching_and_fusion():
    detector, images = build_detector("yolov3", CPU_SETTINGS, ["a", "b"]), torch.rand(3, 3, 50, 70)
    with torch.no_grad():
        for _ in range(60):  # so that batch norm has statistics worth fusing
            detector(torch.rand(2, 3, 64, 64))
        batched = detector.eval().detect(images, InferenceSettings(max_detections=5))[1]
        detector.fuse_layers()
        (unbatched,) = detector.detect(images[1:2], InferenceSettings(max_detections=5))
    assert len(unbatched.scores) == 5
    assert unbatched.xyxy == pytest.approx(batched.xyxy, abs=1e-2)
    assert unbatched.scores == pytest.approx(batched.scores, rel=1e-4)


@pytest.mark.parametrize("backbone", ["resnet10t", "mobilenetv3_small_050"])
def test_timm_backbone_gives_three_strides(backbone):
    levels = build_detector("yolov3", CPU_SETTINGS | {"backbone": backbone}, ["a", "b"])(torch.rand(2, 3, 64, 96))
    assert [level.logits.shape[2:] for level in levels] == [(8, 12, 7), (4, 6, 7), (2, 3, 7)]


@pytest.mark.parametrize(
    ("backbone", "message"),
    [("resnet_18", "Did you mean"), ("hf-hub:timm/resnet18", "neither darknet"), ("test_vit", "needs 8, 16 and 32")],
)
def test_invalid_backbone_is_rejected(backbone, message):
    with pytest.raises(UserError, match=message):
        build_detector("yolov3", {"backbone": backbone}, ["a"])

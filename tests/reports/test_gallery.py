from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import weatherbench
from tests import support
from tests.reports import synthetic_runs
from weatherbench.metrics.protocols import find_protocol
from weatherbench.reports.box_captions import position_captions
from weatherbench.runs.gallery import GalleryBox, read_gallery, save_gallery
from weatherbench.runs.record import Record, SuiteInfo, build_unscored_conditions
from weatherbench.runs.scores import score_record
from weatherbench.runs.store import RunLabels, write_run
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, MethodInfo

CAR, OTHER_CAR, SHORT_CAR = (5, 5, 35, 50), (40, 5, 70, 50), (75, 5, 95, 20)
VAN, BACKGROUND = (100, 5, 125, 50), (130, 5, 155, 50)


class FixedDetector:
    classes = ("Car", "Pedestrian", "Cyclist")

    def __call__(self, image):
        return [VAN, CAR, BACKGROUND, OTHER_CAR], [0.9, 0.8, 0.7, 0.1], [0, 0, 0, 0]


@pytest.mark.parametrize(("protocol", "false_negatives"), [("coco", [OTHER_CAR, SHORT_CAR]), ("kitti", [OTHER_CAR])])
def test_gallery_boxes_follow_the_protocol(kitti, protocol, false_negatives):
    """A detection on a van is ignored, a low-score one is no true positive, and KITTI ignores a short car."""
    boxes = [("Car", OTHER_CAR), ("Car", CAR), ("Car", SHORT_CAR), ("Van", VAN)]
    for index in range(4):
        labels = boxes if index == 2 else [boxes[1], boxes[3]]
        support.write_text(
            kitti / f"training/label_2/{index:06d}.txt", "".join(support.format_kitti_line(*box) for box in labels)
        )
    suite = weatherbench.open_suite("kitti-adverse", kitti, conditions=["clear"])
    worst, second_worst = read_gallery(
        weatherbench.evaluate(suite, weatherbench.load_method(detector=FixedDetector), protocol=protocol)
    )
    assert (worst.id, worst.errors, second_worst.errors) == ("000002", 1 + len(false_negatives), 1)
    actual = []
    for box in worst.pictures[-1].marks:
        x, y, width, height = box.xywh
        actual.append((box.kind, (x, y, x + width, y + height)))
    assert actual == [("hit", CAR), ("alarm", BACKGROUND), *(("miss", box) for box in false_negatives)]


def test_gallery_stores_clear_degraded_and_preprocessed_images(evaluated_runs, data_directory):
    failure = next(failure for failure in read_gallery(evaluated_runs[1]) if failure.condition == "fog-high")
    sample = weatherbench.open_suite(data_directory / "foggy.yaml", data_directory / "kitti").sample(
        "fog-high", failure.id
    )
    expected = {
        "clear": sample.clear,
        "degraded": sample.image,
        "preprocessed": synthetic_runs.brighten_image(sample.image),
    }
    assert [image.stage for image in failure.pictures] == list(expected)
    for image in failure.pictures:
        saved = np.asarray(PIL.Image.open(evaluated_runs[1].folder / "gallery" / image.file))
        assert saved.mean(axis=(0, 1)) == pytest.approx(expected[image.stage].mean(axis=(0, 1)), abs=2)
    assert [box.kind for box in failure.pictures[0].marks] == ["hit"] * 3


def test_gallery_omits_error_free_images_and_runs_without_a_detector(evaluated_runs):
    assert "clear" not in {failure.condition for failure in read_gallery(evaluated_runs[0])}
    assert not (evaluated_runs[2].folder / "gallery").exists()


def test_gallery_index_rejects_paths_outside_its_directory(evaluated_runs):
    index = (evaluated_runs[0].folder / "gallery/index.json").read_text()
    support.write_text("run/gallery/index.json", index.replace("0.jpg", "../record.json"))
    Path("run/record.json").write_bytes((evaluated_runs[0].folder / "record.json").read_bytes())
    with pytest.raises(weatherbench.UserError, match="not a valid gallery image file name"):
        weatherbench.report("run", "html")


def save_fixed_gallery(suite, detection_counts):
    """Return the adverse failure cases of a run that finds `detection_counts[condition][image]` objects."""
    labels = RunLabels.from_plan(suite.plan, suite.plan.labelling)
    predictions = {}
    for condition, ground_truth in labels.build_ground_truths().items():
        rows = [
            (index, box.name, 0.9, box.xyxy)
            for index, count in enumerate(detection_counts[condition])
            for box in ground_truth.frames[index].boxes[:count]
        ]
        predictions[condition] = support.make_predictions(ground_truth, rows)
    record = Record(
        method=MethodInfo(name="fixed", detector=ComponentInfo(name="fixed")),
        suite=SuiteInfo.from_plan(suite.plan),
        protocol=find_protocol("coco"),
        conditions=build_unscored_conditions(suite.plan),
    )
    Path("run").mkdir()
    run = write_run(Path("run"), score_record(record, labels.build_ground_truths(), predictions), labels, predictions)
    save_gallery(run, suite, predictions, lambda sample: sample.image)
    return [failure for failure in read_gallery(run) if failure.condition != "clear"]


def test_gallery_ranks_images_by_their_errors_beyond_clear(open_foggy_suite):
    suite = open_foggy_suite(conditions=["clear", "fog-low"], limit=3)
    failures = save_fixed_gallery(suite, {"clear": [0, 4, 2], "fog-low": [0, 2, 1]})
    assert [(failure.errors, failure.clear_errors) for failure in failures] == [(2, 0), (3, 2)]
    assert "3 errors, 1 more than in clear" in weatherbench.report("run", "html")


def test_real_images_are_ranked_against_the_error_rates_of_clear(data_directory):
    support.write_text("clear.txt", "000\n001\n")
    support.write_text("rain.txt", "002\n003\n")
    support.write_text(
        "real.yaml", "conditions: {clear: {real: true, ids: clear.txt}, rain: {real: true, ids: rain.txt}}"
    )
    suite = weatherbench.open_suite("real.yaml", data_directory / "source")
    (failure,) = save_fixed_gallery(suite, {"clear": [4, 1], "rain": [3, 0]})
    assert (failure.id, failure.errors, failure.expected_errors, failure.clear_errors) == ("003", 4, 1.5, None)
    assert "where clear scenes with as many objects average 1.5" in weatherbench.report("run", "html")


def test_captions_stay_inside_the_image_and_errors_take_precedence():
    boxes = [GalleryBox(kind, "car", (990, 200, 10, 50), 0.5) for kind in ("hit", "alarm", "miss")]
    captions = position_captions(boxes, Size(1000, 500), 500)
    assert [(caption.box.kind, caption.text) for caption in captions] == [("alarm", "car 0.50"), ("miss", "car 0.50")]
    assert captions[0].x == captions[1].x < 91 and captions[0].y < 40 < 50 == captions[1].y

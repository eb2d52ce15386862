import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from tests.oracles import compute_pycocotools_scores
from tests.support import BLOCKS, Blocks, format_kitti_line, make_scene, save_image, write_kitti, write_text
from weatherbench import Detections, UserError, evaluate, evaluate_all, generate, load_method, open_run, open_suite
from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor
from weatherbench.runs.image_scores import compute_mean_psnr


@pytest.fixture
def suite(kitti):
    return open_suite("kitti-adverse", kitti)


def evaluate_to_record(suite, preprocessor=None, detector=BLOCKS, **options):
    return evaluate(suite, load_method(preprocessor=preprocessor, detector=detector), **options).record


def create_renamed_detector(*classes, order=(0, 1, 2)):
    class Renamed(Blocks):
        def __call__(self, image):
            boxes, scores, labels = super().__call__(image)
            return boxes, scores, [order[label] for label in labels]

    Renamed.classes = classes
    return Renamed()


def test_eval_command_prints_table_and_writes_run(cli, kitti):
    generate("kitti-adverse", kitti, "suite")
    result = cli("eval", "--detector", BLOCKS, "--out", "run")
    assert "the one generated last" in result.stderr
    rows = {line.split()[0]: line.split() for line in result.stdout.splitlines() if line}
    assert (rows["clear"][2], rows["clear"][-1], rows["fog-high"][2], rows["fog-high"][6]) == (
        "100.0",
        "inf",
        "0.0",
        "-100.0",
    )

    record = json.loads(Path("run/record.json").read_text(), parse_constant=pytest.fail)
    scores = [condition["map50"] for condition in record["conditions"].values()]
    assert (record["schema_version"], record["protocol"]["name"]) == (1, "coco")
    assert record["mpc"] == record["rpc"] == pytest.approx(np.mean(scores[1:]))
    assert (record["conditions"]["clear"]["mse"], record["conditions"]["clear"]["psnr"]) == (0, None)
    assert json.loads(Path("run/predictions/fog-high.json").read_text()) == []
    actual = record["conditions"]["rain-high"]
    expected = compute_pycocotools_scores("suite/test/rain-high/annotations.json", "run/predictions/rain-high.json")
    assert [actual["map50_95"], actual["map50"], actual["map75"]] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("image_format", ["png", "jpg"])
def test_stored_and_synthetic_suites_give_equal_results(kitti, image_format):
    stored_suite = open_suite(generate("kitti-adverse", kitti, "suite", image_format=image_format), limit=3)
    synthetic_suite = open_suite("kitti-adverse", kitti, image_format=image_format, limit=3)
    first_record, second_record = (
        evaluate_to_record(stored_suite, "clahe", workers=1),
        evaluate_to_record(synthetic_suite, "clahe", batch_size=16, workers=3),
    )
    assert (first_record.conditions, first_record.suite, first_record.partial) == (
        second_record.conditions,
        second_record.suite,
        ("3 of 4 images",),
    )


def test_multi_method_pass_equals_separate_passes(suite):
    component_pairs = [
        (None, BLOCKS),
        ("dark-channel", "none"),
        (lambda image: image // 2, BLOCKS),
        (torch.nn.Tanh(), "none"),
    ]
    runs = evaluate_all(
        suite,
        [
            load_method(preprocessor=preprocessor_spec, detector=detector_spec)
            for preprocessor_spec, detector_spec in component_pairs
        ],
        out="all",
    )
    assert [run.record.conditions for run in runs] == [
        evaluate_to_record(suite, *pair).conditions for pair in component_pairs
    ]
    assert len(list(Path("all").glob("*/record.json"))) == 4


def test_psnr_is_mean_of_per_image_psnr():
    assert compute_mean_psnr([0.5, 0.1]) == pytest.approx(6.505, abs=1e-3)
    assert (compute_mean_psnr([0, 0]), compute_mean_psnr([0, 0.1])) == (None, 55)


@pytest.mark.parametrize("preprocessor", [lambda image: image / 255 * 1.5, torch.nn.Identity()])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_quality_equals_opencv_and_scikit_image(kitti, preprocessor, batch_size):
    suite = open_suite("kitti-adverse", kitti, conditions=["rain-high"])
    gain = 1 if isinstance(preprocessor, torch.nn.Module) else 1.5
    result = evaluate_to_record(suite, preprocessor, "none", ssim=True, batch_size=batch_size).conditions["rain-high"]
    pairs = [
        [cv2.resize(image, (640, 200)) for image in (np.minimum(sample.image / 255 * gain, 1), sample.clear / 255)]
        for sample in suite
    ]
    errors = [np.mean((image - clear) ** 2) for image, clear in pairs]
    options = {"data_range": 1, "channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = (
        np.mean(errors),
        np.mean(-10 * np.log10(errors)),
        np.mean([structural_similarity(*pair, **options) for pair in pairs]),
    )
    assert (result.mse, result.psnr, result.ssim) == pytest.approx(expected, rel=1e-4)
    assert result.map50 is None


def test_preprocessor_may_resize_and_mutate_its_input(suite):
    def upscale_and_erase(image):
        upscaled = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        image[:] = 0
        return upscaled

    baseline, actual = evaluate_to_record(suite).conditions, evaluate_to_record(suite, upscale_and_erase).conditions
    assert actual["clear"].map50_95 == 1 and actual["fog-high"].mse == pytest.approx(baseline["fog-high"].mse, rel=0.01)


def test_classes_are_matched_by_name_in_any_order(suite):
    assert (
        evaluate_to_record(suite, detector=create_renamed_detector("cyclist", "CAR", "person", order=(1, 2, 0)))
        .conditions["clear"]
        .map50
        == 1
    )


def test_unmatched_classes_raise_unless_mapped(suite):
    detector = create_renamed_detector("auto", "walker", "Cyclist")
    with pytest.raises(UserError, match=r"(?s)no class for Car, Pedestrian.*Car, Pedestrian, Cyclist.*auto, walker"):
        evaluate_to_record(suite, detector=detector)
    assert not Path("runs").exists()
    method = load_method(detector=detector, class_map={"auto": "Car", "walker": "Pedestrian"})
    assert evaluate(suite, method).record.conditions["clear"].map50 == 1


COCO_DETECTOR = """
from tests.support import Blocks
class Coco(Blocks):
    classes = ["car", "person", "bicycle"]
    def __call__(self, image):
        boxes, scores, labels = super().__call__(image)
        return boxes, scores, [min(label, 1) for label in labels]
"""


@pytest.mark.parametrize("protocol", ["coco", "voc"])
def test_coco_detector_on_kitti_excludes_and_reports_cyclist_class(cli, kitti, protocol):
    write_text("coco.py", COCO_DETECTOR)
    arguments = "--suite", "kitti-adverse", "--source", kitti, "--detector", "coco.py:Coco", "--protocol", protocol
    assert "no Cyclist class" in cli("eval", *arguments, "--out", "run").stdout
    clear = open_run("run").record.conditions["clear"]
    assert (clear.map50, clear.classes_averaged, clear.ap50["Cyclist"]) == (1, ("Car", "Pedestrian"), None)


def test_class_without_ground_truth_has_null_ap(kitti):
    for path in (kitti / "training/label_2").iterdir():
        write_text(path, format_kitti_line(*make_scene(int(path.stem))[1][0]))
    clear = evaluate_to_record(open_suite("kitti-adverse", kitti, conditions=["clear"])).conditions["clear"]
    assert (clear.map50, clear.ap50) == (1, {"Car": 1, "Pedestrian": None, "Cyclist": None})


def test_training_on_test_images_is_reported(cli, kitti):
    detector = create_renamed_detector(*Blocks.classes)
    detector.trained_on = None
    suite = open_suite("clear", kitti)
    counts = [
        evaluate(suite, load_method(detector=detector, trained_ids=ids)).record.test_images_trained_on
        for ids in (None, ["000005"], ["5", "1"])
    ]
    assert counts == [None, 0, 1]
    assert "training data unknown" in cli("score", next(Path("runs").glob("*Renamed"))).stdout
    assert "trained on 1 of these test images" in cli("score", next(Path("runs").glob("*-3"))).stdout


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("preprocessor", "image[..., 0]", "must return H × W × 3"),
        ("preprocessor", "image * 1.0", "Floats run from 0 to 1"),
        ("preprocessor", "image * float('nan')", "NaN"),
        ("preprocessor", "missing", r"mine\.py, line 4\): NameError"),
        ("preprocessor", "image / 127.5 - 1", "not from -1"),
        ("detector", "[[0.1, 0.1, 0.5, 0.5]], [1], [0]", "not fractions"),
        ("detector", "None", r"must return \(xyxy, scores, labels\)"),
        ("detector", "[[0, 0, 5]], [1], [0]", r"shapes \(N, 4\)"),
        ("detector", "[[0, 0, 5, 5]], [float('nan')], [0]", "NaN"),
        ("detector", "[[9, 9, 5, 5]], [1], [0]", "negative size"),
        ("detector", "[[0, 0, 5, 5]], [1], [-1]", "the label -1"),
    ],
)
def test_plugin_contract_violation_is_reported(suite, role, body, message):
    write_text(
        "mine.py", f"class Mine:\n    classes = {Blocks.classes}\n    def __call__(self, image):\n        return {body}"
    )
    with pytest.raises(UserError, match=message):
        evaluate_to_record(suite, **{role: "mine.py:Mine"})


COUNTING_PREPROCESSOR = """
from pathlib import Path
def dim(image):
    with open("calls", "a") as calls:
        calls.write(".")
    if Path("stop").exists() and len(list(Path("runs").rglob("*.log"))) and Path("calls").stat().st_size > 175:
        raise KeyboardInterrupt
    return image // int(Path("divisor").read_text())
"""


@pytest.mark.parametrize("change", [None, "code", "hidden file", "labels"])
def test_interrupted_run_resumes_only_with_unchanged_inputs(tmp_path, change):
    source = write_kitti(tmp_path / "data", test=20)
    write_text("dim.py", COUNTING_PREPROCESSOR)
    write_text("divisor", "1")
    write_text("stop", "")
    with pytest.raises(KeyboardInterrupt):
        evaluate_to_record(open_suite("adverse", source), "dim.py:dim")
    (directory,) = Path("runs").iterdir()
    with pytest.raises(UserError, match="unfinished"):
        open_run(directory)
    Path("stop").unlink()
    Path("calls").unlink()
    if change == "code":
        write_text("dim.py", COUNTING_PREPROCESSOR.replace("image //", "image // 2 //"))
    elif change == "hidden file":
        write_text("divisor", "2")
    elif change == "labels":
        save_image(source / "training/image_2/000008.png", make_scene(10)[0])

    resumed = evaluate_to_record(open_suite("adverse", source), "dim.py:dim", out=directory if change else None)
    call_count = Path("calls").stat().st_size
    assert (call_count < 200) == (change is None) and (directory / "record.json").exists()
    assert (
        resumed.conditions
        == evaluate_to_record(open_suite("adverse", source), "dim.py:dim", out="uninterrupted").conditions
    )


def test_existing_runs_and_user_files_are_not_overwritten(suite):
    first_record = evaluate_to_record(suite, out="run")
    evaluate_to_record(suite, "clahe", "none", out="run")
    assert open_run("run/earlier/run").record == first_record and not Path("run/predictions").exists()
    write_text("mine/notes.txt", "mine")
    with pytest.raises(UserError, match="not a run"):
        evaluate_to_record(suite, out="mine")
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


def test_out_of_memory_halves_batch_size_with_equal_results(suite):
    class MemoryLimitedPreprocessor(BatchPreprocessor):
        def forward(self, images):
            if len(images) > 2:
                raise torch.OutOfMemoryError
            return images

    results = evaluate_to_record(suite, MemoryLimitedPreprocessor(), batch_size=16).conditions
    for name, baseline in evaluate_to_record(suite).conditions.items():
        assert (results[name].map50, results[name].mse) == pytest.approx(
            (baseline.map50, baseline.mse), rel=1e-4, abs=1e-9
        )


def test_directory_preprocessor_reads_restored_images(kitti):
    suite = open_suite(generate("adverse", kitti, "suite", conditions=["clear", "fog-high"]), conditions=["fog-high"])
    shutil.copytree("suite/test/clear/images", "restored/fog-high")
    result = evaluate_to_record(suite, "folder:restored").conditions["fog-high"]
    assert (result.map50, result.mse) == (1, 0)
    Path("restored/fog-high/000002.png").unlink()
    with pytest.raises(UserError, match="has no image 000002"):
        evaluate_to_record(suite, "folder:restored")


def test_classical_preprocessors_improve_image_quality_in_fog(real_data_directory):
    suite = open_suite("kitti-adverse", real_data_directory / "data/kitti", conditions=["fog-medium"], limit=4)
    baseline, equalized, dehazed = (
        evaluate_to_record(suite, name, "none", ssim=True).conditions["fog-medium"]
        for name in ("none", "clahe", "dark-channel")
    )
    assert dehazed.psnr > baseline.psnr + 2 and equalized.ssim > baseline.ssim


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--detector ultralytics:absent.pt", "absent.pt does not exist"),
        ("--detector best.pt", "ultralytics:FILE.pt"),
        ("--detector none --preprocessor clahee", "Did you mean 'clahe'"),
        ("--detector none --conditions fog-hihg", "Did you mean 'fog-high'"),
        ("--detector none --device tpu", "Unknown device"),
        ("--detector none --conf 5", "conf must be in [0, 1), got 5"),
        ("--detector none --nms-iou 1.5", "nms_iou must be in [0, 1], got 1.5"),
        ("--detector none --imgsz 16", "imgsz must be in [32, 8192], got 16"),
        (f"--detector {BLOCKS} --class-map Cart=Car", "Did you mean 'Car'"),
    ],
)
def test_invalid_argument_prints_one_error(cli, kitti, arguments, message):
    result = cli("eval", "--suite", "adverse", "--source", kitti, *arguments.split(), fails=True)
    assert message in result.stderr and not result.stdout


@pytest.mark.parametrize("indent", ["", "    "])
def test_each_plugin_imports_from_its_own_directory(suite, indent):
    lines = [f"{indent}from model import GAIN", "def scale(image):"]
    for directory, gain in (("a", 1), ("b", 0)):
        write_text(f"{directory}/model.py", f"GAIN = {gain}")
        write_text(f"{directory}/plug.py", "\n".join([*(lines[::-1] if indent else lines), "    return image * GAIN"]))
    runs = evaluate_all(suite, [load_method(preprocessor=f"{name}/plug.py:scale", detector=BLOCKS) for name in "ab"])
    assert [run.record.conditions["clear"].map50 for run in runs] == [1, 0]
    assert runs[1].record.method.name.endswith("(2)")


def test_plugin_output_does_not_corrupt_json(cli, kitti):
    write_text("verbose.py", "print('loading')\ndef identity(image):\n    print('working')\n    return image")
    arguments = (
        "--suite",
        "clear",
        "--source",
        kitti,
        "--preprocessor",
        "verbose:identity",
        "--detector",
        "none",
        "--json",
    )
    assert json.loads(cli("eval", *arguments).stdout)["conditions"]["clear"]["mse"] == 0


def test_nms_applies_across_merged_classes(kitti):
    class DuplicateBoxDetector(BatchDetector):
        classes = ("Car", "Van")

        def detect(self, images, inference):
            return [Detections(np.array([[0, 0, 9, 9.0]] * 2), np.array([0.9, 0.8]), np.arange(2))] * len(images)

    suite = open_suite(
        write_text("mine.yaml", "extends: clear\nclasses: {Vehicle: {labels: [Car, Van]}, Boat: {}}"), kitti
    )
    assert (
        evaluate(suite, load_method(detector=DuplicateBoxDetector())).predictions("clear").score.tolist() == [0.9] * 4
    )

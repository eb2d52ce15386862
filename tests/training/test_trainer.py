import json
import math
import os
import subprocess
import sys
from itertools import count

import pytest
import torch
from torch.nn import functional

import weatherbench
from tests import support
from tests.training.helpers import interrupt_at_step, require_ultralytics
from weatherbench import UserError
from weatherbench.methods.checkpoints import read_checkpoint, write_checkpoint
from weatherbench.methods.preprocessors.erup import Erup
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.training import engine
from weatherbench.training.config import load_config
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.engine import Trainer
from weatherbench.training.initialization import build_initial_checkpoint
from weatherbench.training.objectives.detection import DetectionObjective
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import get_home_directory


def read_weight_hashes(path):
    return {role: hash_weights(weights.module) for role, weights in read_checkpoint(path).components.items()}


def read_training_summary(path):
    return next(iter(read_checkpoint(path).components.values())).metadata.training


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_resumed_run_equals_uninterrupted_run(optimizer, train, tmp_path, monkeypatch):
    options = {
        "steps": 9,
        "batch_size": 4,
        "val_count": 3,
        "val_fraction": 0,
        "optimizer": optimizer,
    }  # past an epoch's end
    uninterrupted = train("erup", out="unbroken", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 5)
        train("erup", out="broken", **options)
    interrupt_at_step(monkeypatch, 2)  # a run that restarted would reach this step
    resumed = train("erup", out="broken", workers=3, **options)
    assert read_weight_hashes(resumed) == read_weight_hashes(uninterrupted)
    assert (tmp_path / "broken/losses.csv").read_text() == (tmp_path / "unbroken/losses.csv").read_text()
    assert (tmp_path / "broken/losses.png").read_bytes().startswith(b"\x89PNG")


def test_distributed_run_matches_single_process_run(train, suite, recipe, source, tmp_path, monkeypatch):
    """With SGD: Adam would turn the rounding error of a gradient near zero into a whole step."""
    keys = "optimizer: sgd, lr: 1e-5, preprocessor_lr: 1e-4, ema_decay: 0, val_count: 1, precision: float32"
    config = support.write_text(tmp_path / "plain.yaml", f"{{extends: erup, batch_size: 4, {keys}}}")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    arguments = ["train", config, "--suite", recipe, "--source", source, "--steps=2", "--device=cpu", "--out=two"]
    process = subprocess.run(
        [*launch, "--local-addr=127.0.0.1", "-m", "weatherbench", "--", *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("training images (weather") == 1
    distributed_run = read_checkpoint(tmp_path / "two/weights.safetensors")
    assert distributed_run.detector.metadata.training["processes"] == 2

    # torch's channels-last batch norm for CPUs rounds enough to move these gradients by several percent.
    batch_norm = functional.batch_norm
    monkeypatch.setattr(functional, "batch_norm", lambda features, *rest: batch_norm(features.contiguous(), *rest))
    single_process_run, settings = read_checkpoint(train(config, steps=2, batch_size=4)), load_config(config, "cpu")
    initial_checkpoint = build_initial_checkpoint(settings, TrainingSampler(suite, settings))
    for role, tensors in (("preprocessor", "parameters"), ("detector", "parameters"), ("detector", "buffers")):
        start, single_process_values, distributed_values = (
            torch.cat([value.flatten() for value in getattr(run.components[role].module, tensors)()])
            for run in (initial_checkpoint, single_process_run, distributed_run)
        )
        assert distributed_values.dist(single_process_values) < 0.01 * start.dist(single_process_values)


def test_seed_determines_weights(train):
    first_hashes, repeated_hashes, reseeded_hashes = (
        read_weight_hashes(train("yolov3", seed=seed, out=out)) for seed, out in ((1, "a"), (1, "b"), (2, "c"))
    )
    assert first_hashes == repeated_hashes != reseeded_hashes


def test_checkpoint_has_best_validation_metric(train, monkeypatch):
    scores, validated_hashes = iter([0.2, 0.7, 0.4]), []

    def validate(self, sampler):
        validated_hashes.append(hash_weights(self.detector))
        return next(scores)

    monkeypatch.setattr(DetectionObjective, "validate", validate)
    path = train("yolov3", steps=3, val_count=3)
    assert len(set(validated_hashes)) == 3
    assert read_weight_hashes(path)["detector"] == validated_hashes[1]
    assert [read_training_summary(path)[key] for key in ("picked_step", "steps_taken", "held_out_mAP50")] == [2, 3, 0.7]


@pytest.mark.parametrize("quantity", ["loss", "gradient"])
def test_nan_stops_training_and_preserves_best_checkpoint(quantity, train, tmp_path, monkeypatch):
    forward, calls = DetectionObjective.forward, count(1)

    def compute_non_finite_loss(self, batch):
        terms = forward(self, batch)
        if next(calls) == 4:
            terms["box"] = terms["box"] * math.nan if quantity == "loss" else (terms["box"] * 0).sqrt()
        return terms

    monkeypatch.setattr(DetectionObjective, "forward", compute_non_finite_loss)
    with pytest.raises(UserError, match=f"{quantity} became NaN or infinite at step 4.*of step 2"):
        train("yolov3", steps=6, val_count=3, out="run")
    assert read_training_summary(tmp_path / "run/weights.safetensors")["picked_step"] == 2
    with pytest.raises(UserError, match="no weights of yolov3"):
        weatherbench.load_method("yolov3", recipe="dusk")


def test_a_time_budget_ends_the_run_and_its_schedule(train, monkeypatch):
    clock, learning_rates, step = [0.0], [], Trainer.train_step

    def step_for_ten_seconds(self, *arguments):
        clock[0] += 10
        terms = step(self, *arguments)
        learning_rates.append(self.optimizer.param_groups[0]["lr"])
        return terms

    monkeypatch.setattr(Trainer, "train_step", step_for_ten_seconds)
    monkeypatch.setattr(engine, "monotonic", lambda: clock[0])
    summary = read_training_summary(train("yolov3", steps=1000, minutes=1))
    assert (summary["steps_taken"], summary["minutes_taken"]) == (6, 1)
    assert 0 < learning_rates[-1] < max(learning_rates) / 5


def test_slow_steps_are_saved_by_time_between_read_backs(train, monkeypatch):
    clock, saved_steps = iter(range(0, 1000, 10)), []
    monkeypatch.setattr(engine, "monotonic", lambda: next(clock))
    monkeypatch.setattr(Trainer, "save_state", lambda self, path: saved_steps.append(self.history.step))
    train("yolov3", steps=6)
    assert saved_steps == [4, 6]  # 40 s is the first time past 30 s


def test_mixed_precision_trains_float32_weights(train):
    full, mixed = (train("erup", precision=name) for name in ("float32", "bfloat16"))
    assert read_weight_hashes(full) != read_weight_hashes(mixed)
    assert read_training_summary(mixed)["precision"] == "bfloat16"


def test_a_frozen_detector_is_stored_unchanged(train, detector, tmp_path):
    checkpoint = read_checkpoint(detector)
    next(checkpoint.detector.module.parameters()).data[0] = -0.0  # as rounding to float16 leaves small weights
    write_checkpoint(detector := tmp_path / "rounded.safetensors", checkpoint)
    path = train("gdip", frozen=str(detector), steps=13, ema_decay=0.9)
    assert read_weight_hashes(path)["detector"] == read_weight_hashes(detector)["detector"]
    assert read_checkpoint(path).detector.metadata == read_checkpoint(detector).detector.metadata


def test_preprocessor_and_initialized_detector_train_jointly(train, detector):
    start, end = read_checkpoint(detector), read_checkpoint(train("erup", init=str(detector), lr=1e-4))
    pairs = zip(start.detector.module.parameters(), end.detector.module.parameters(), strict=True)
    assert 0 < max((old - new).abs().max() for old, new in pairs) < 1e-3
    assert end.preprocessor.module.head.bias.any()
    assert end.detector.metadata.training["started_from"]["steps_taken"] == 120


def test_preprocessor_runs_once_per_batch_on_regions_without_padding(train, monkeypatch):
    forward, calls = Erup.forward, []

    def record_call(self, images, regions):
        calls.append(set(map(tuple, regions.tolist())))
        return forward(self, images, regions)

    monkeypatch.setattr(Erup, "forward", record_call)
    train("erup", batch_size=8, val_fraction=0)
    assert len(calls) == 2 + 1  # one for each step, and one for the distance from the identity
    assert {(right - left, bottom - top) for left, top, right, bottom in set.union(*calls)} == {(160, 64), (160, 72)}


def test_leakage_is_inherited_from_initial_and_frozen_weights(train, recipe, source, tmp_path):
    swapped = support.write_voc(tmp_path / "swapped", 4)
    support.write_text(swapped / "ImageSets/Main/test.txt", "000003")
    support.write_text(swapped / "ImageSets/Main/trainval.txt", "000000\n000001\n000002")
    leaky = str(train("yolov3", weatherbench.open_suite(recipe, swapped, split="train")))
    test = weatherbench.open_suite(recipe, source, conditions=["clear"])

    def count_leaked_images(path, **components):
        return weatherbench.evaluate(
            test, weatherbench.load_method(weights=path, **components)
        ).record.test_images_trained_on

    assert count_leaked_images(train("yolov3")) == 0
    assert count_leaked_images(train("yolov3", init=leaky)) == 3
    assert count_leaked_images(train("erup", frozen=leaky), detector="none") == 3


def test_external_detector_provenance_is_unknown_until_declared(train, recipe, source, tmp_path):
    require_ultralytics()
    from weatherbench.methods.detectors.yolov8 import TrainableUltralyticsDetector

    model = TrainableUltralyticsDetector(["person", "car"]).model
    model.names, model.args = {0: "person", 1: "car"}, {}
    torch.save({"model": model, "train_args": {"imgsz": 160}}, tmp_path / "external.pt")
    with pytest.raises(UserError, match="no class for Cyclist"):
        train("erup", frozen="ultralytics:external.pt")

    two_classes = support.write_text(tmp_path / "two_classes.yaml", f"extends: {recipe}\nclasses: [Car, Pedestrian]")
    suite, test = (
        weatherbench.open_suite(two_classes, source, split="train"),
        weatherbench.open_suite(two_classes, source, limit=1),
    )

    def train_and_evaluate(**declared):
        path = train("erup", suite, frozen="ultralytics:external.pt", **declared)
        return weatherbench.evaluate(test, weatherbench.load_method(weights=path)).record

    unknown, declared = train_and_evaluate(), train_and_evaluate(trained_on="my photos", trained_ids=["000029"])
    assert unknown.method.preprocessor.trained_on is unknown.method.detector.trained_on is None
    assert unknown.test_images_trained_on is None
    assert "AGPL" in unknown.method.preprocessor.licence
    assert (declared.method.detector.trained_on, declared.test_images_trained_on) == ("my photos", 0)


def test_training_accepts_stored_suite(train, recipe, source):
    directory = weatherbench.generate(recipe, source=source, split="all", out="written", limit=4)
    assert read_training_summary(train("erup", directory))["conditions"] == ["clear", "dark"]


def test_existing_output_is_not_overwritten(train, tmp_path, monkeypatch):
    support.write_text(tmp_path / "mine/notes.txt", "mine")
    with pytest.raises(UserError, match="not a training run"):
        train("yolov3", out="mine")
    path = train("yolov3", out="run")
    content = path.read_bytes()
    with pytest.raises(UserError, match="other settings"):
        train("yolov3", out="run", seed=1)
    with lock_directory(tmp_path / "run"), pytest.raises(UserError, match="Another weatherbench process"):
        train("yolov3", out="run")
    interrupt_at_step(monkeypatch, 0)
    assert train("yolov3", out="run").read_bytes() == content


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("erupt", {}, "Did you mean 'erup'"),
        ("erup", {"frozen": "none"}, "trained through a detector"),
        ("erup", {"frozen": "yolov3"}, "weatherbench train yolov3"),
        ("erup", {"init": "gone.safetensors"}, "does not exist"),
        ("wunet", {"preprocessor": {"settings": {"widht": 4}}}, "Did you mean 'width'"),
        ("yolov3", {"frozen": "yolov3"}, "nothing to train"),
        ("yolov3", {"pretrained": True}, "timm model"),
        ("yolov3", {"precision": "float16"}, "needs a GPU"),
        ("yolov3", {"name": "../up"}, "must consist of letters"),
        ("yolov3", {"minutes": math.nan}, "minutes"),
    ],
)
def test_invalid_input_raises_before_creating_directory(method, options, message, train, tmp_path):
    with pytest.raises(UserError, match=message):
        train(method, out="run", **options)
    assert not (tmp_path / "run").exists()
    assert not (get_home_directory() / "trained").exists()


def test_test_images_are_never_trained_on(train, recipe, source):
    with pytest.raises(UserError, match="never trained on"):
        train("yolov3", weatherbench.open_suite(recipe, source))


def test_missing_frozen_detector_is_trained_for_restorer(cli, source):
    trained = cli("train", "wunet", "--source", source, "--steps", 1, "--batch-size", 1, "--device", "cpu")
    assert "a yolov3 is trained for it" in trained.stderr
    assert "wunet at CPU size" in trained.stderr
    scored = cli(
        "eval",
        "--method",
        "wunet",
        "--suite",
        "adverse",
        "--source",
        source,
        "--limit",
        1,
        "--conditions",
        "clear",
        "--json",
    )
    assert trained.stdout.strip() in scored.stderr
    method = json.loads(scored.stdout)["method"]
    assert (method["name"], method["detector"]["name"]) == ("wunet", "yolov3")
    assert method["preprocessor"]["config"]["size"] == "cpu"
    # A detector that was trained for a restorer must not be registered as the latest weights.
    assert "no weights of yolov3" in cli("eval", "--method", "yolov3", "--source", source, fails=True).stderr
    cli("train", "yolov3", "--source", source, "--steps", 2, "--device", "cpu")
    trained = cli("train", "zero-dce", "--source", source, "--steps", 1, "--device", "cpu")
    assert read_checkpoint(trained.stdout.strip()).detector.metadata.training["steps_taken"] == 2


def test_jointly_trained_detector_is_named_after_its_method(train, detector):
    renamed_detector = train("yolov3", init=str(detector), name="clear-training")
    assert read_checkpoint(train("erup", init=str(renamed_detector))).detector.metadata.name == "erup's yolov3"


def test_init_of_another_size_is_rejected(train, detector):
    with pytest.raises(UserError, match="Add --size cpu"):
        train("yolov3", init=str(detector), size="paper")


def test_lr_override_applies_to_preprocessor():
    assert load_config("erup", "cpu").preprocessor_lr
    assert load_config("erup", "cpu", {"lr": 0.5}).preprocessor_lr is None


def test_listed_test_images_are_withheld(train, suite):
    frames = next(iter(suite.plan.frames.values()))
    training_keys = read_checkpoint(train("yolov3", ids=[frames[0].id])).detector.metadata.origin.keys
    assert [frame.keys[0] in training_keys for frame in frames[:2]] == [False, True]


def test_single_value_batch_norm_raises_user_error(train):
    with pytest.raises(UserError, match=r"Raise --batch-size.*--imgsz"):
        train("yolov3", batch_size=1, imgsz=32)
    with pytest.raises(UserError, match=r"Raise --batch-size.*`encoder_size`"):
        train("erup", batch_size=1, imgsz=128, preprocessor={"settings": {"encoder_size": 93}})


def test_guided_restorer_preserves_detector_and_inherits_its_provenance(train, detector, suite):
    path = train("wunet-fast", frozen=str(detector), ids=["000006"])
    trained, detector_metadata = read_checkpoint(path), read_checkpoint(detector).detector.metadata
    assert read_weight_hashes(path)["detector"] == read_weight_hashes(detector)["detector"]
    assert (trained.preprocessor.metadata.origin.keys, trained.preprocessor.metadata.imgsz) == (
        detector_metadata.origin.keys,
        detector_metadata.imgsz,
    )
    assert trained.preprocessor.metadata.training["effects"] == ["dark"]
    assert "pixels,features" in (path.parent / "losses.csv").read_text()
    with pytest.raises(UserError, match="frozen detector's features"):
        train("wunet-fast", frozen="none")

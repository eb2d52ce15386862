"""The checkpoint format, external weights, and the lookup of weights by name."""

import logging
import os
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import save_file

import weatherbench
from tests.training.helpers import require_ultralytics
from weatherbench import UserError, load_method
from weatherbench.methods import weights
from weatherbench.methods.checkpoints import (
    Checkpoint,
    CheckpointComponent,
    ComponentMetadata,
    build_detector_component,
    build_preprocessor_component,
    package_checkpoints,
    read_checkpoint,
    write_checkpoint,
)
from weatherbench.methods.preprocessors.zero_dce import ZeroDce
from weatherbench.methods.provenance import Provenance
from weatherbench.methods.weights import register_latest_weights
from weatherbench.torch_utils import tensor_files as tensors
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.training.config import load_config

PROVENANCE = Provenance(trained_on="two images", keys=("a", "b"), complete=True, licences=("MIT",))


def create_checkpoint(method, seed=0):
    """Return a checkpoint of `method` at CPU size, in which every tensor differs from its initial value."""
    torch.manual_seed(seed)
    detector_settings, preprocessor_config = (
        load_config("yolov3", "cpu").detector.settings,
        load_config(method, "cpu").preprocessor,
    )
    metadata = ComponentMetadata(
        name="yolov3", network="yolov3", settings=detector_settings, imgsz=96, classes=("Car", "Van"), origin=PROVENANCE
    )
    detector = perturb_weights(build_detector_component(metadata))
    metadata = preprocessor_config and replace(
        metadata, name=method, network=preprocessor_config.network, settings=preprocessor_config.settings, classes=()
    )
    return Checkpoint(method, metadata and perturb_weights(build_preprocessor_component(metadata)), detector)


def perturb_weights(component):
    for value in component.module.eval().state_dict().values():
        if value.is_floating_point():
            value += 0.01 * torch.randn_like(value)
    return component


def save_checkpoint(method, path=None, seed=0):
    write_checkpoint(path := Path(path or f"{method}.safetensors"), create_checkpoint(method, seed))
    return path


@pytest.mark.parametrize("method", ["erup", "erup-bpw", "ia-yolo", "gdip", "mgdip", "wunet-hsv-crops", "zero-dce"])
def test_checkpoint_round_trip_preserves_metadata_and_output(method):
    original, restored, images = (
        create_checkpoint(method),
        read_checkpoint(save_checkpoint(method)),
        torch.rand(1, 3, 64, 96),
    )
    assert (restored.name, restored.detector.metadata.origin, restored.detector.module.classes) == (
        method,
        PROVENANCE,
        ["Car", "Van"],
    )
    assert (restored.preprocessor.module.canvas, restored.detector.module.imgsz) == ((96, 96), 96)
    outputs = [
        checkpoint.detector.module(checkpoint.preprocessor.module(images))[0].decode_boxes()
        for checkpoint in (original, restored)
    ]
    assert torch.equal(*outputs)


def test_packaging_halves_the_files_and_stores_a_detector_once(tmp_path):
    files = [save_checkpoint("yolov3"), save_checkpoint("wunet"), save_checkpoint("erup", seed=1)]
    baseline_path, shared_path, separate_path = package_checkpoints(files, tmp_path / "packed")
    assert separate_path.stat().st_size < 0.55 * files[2].stat().st_size
    assert shared_path.stat().st_size < 0.55 * (files[1].stat().st_size - files[0].stat().st_size)
    baseline_detector, shared_detector, separate_detector = (
        read_checkpoint(path).detector.module for path in (baseline_path, shared_path, separate_path)
    )
    assert hash_weights(baseline_detector) == hash_weights(shared_detector) != hash_weights(separate_detector)
    for parameter, original in zip(
        baseline_detector.parameters(), create_checkpoint("yolov3").detector.module.parameters(), strict=True
    ):
        torch.testing.assert_close(parameter, original, rtol=1e-3, atol=1e-7)
    save_checkpoint("yolov3", baseline_path, seed=2)
    with pytest.raises(UserError, match="missing or changed"):
        read_checkpoint(shared_path)


def test_invalid_checkpoint_files_are_rejected(monkeypatch):
    Path("truncated.safetensors").write_bytes(save_checkpoint("yolov3").read_bytes()[:-10])
    save_file({"a": torch.ones(1)}, "external.safetensors")
    detector = create_checkpoint("yolov3").detector
    mismatched = CheckpointComponent(detector.module, replace(detector.metadata, classes=("Car",)))
    write_checkpoint(Path("mismatched.safetensors"), Checkpoint("yolov3", None, mismatched))
    with monkeypatch.context() as patch:
        patch.setattr(tensors, "FORMAT_VERSION", 99)
        save_checkpoint("yolov3", "new.safetensors")
    messages = {
        "truncated": "damaged",
        "external": "not written by",
        "mismatched": "does not fit",
        "new": "Upgrade",
        "missing": "not exist",
    }
    for name, message in messages.items():
        with pytest.raises(UserError, match=f"{name}.safetensors .*{message}"):
            load_method(weights=f"{name}.safetensors")


def test_nan_never_replaces_a_checkpoint():
    path, invalid_checkpoint = save_checkpoint("yolov3"), create_checkpoint("yolov3")
    content = path.read_bytes()
    next(invalid_checkpoint.detector.module.parameters()).data[0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        write_checkpoint(path, invalid_checkpoint)
    assert path.read_bytes() == content


def test_user_weights_take_precedence_over_packaged_weights(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(weights, "PACKAGED_WEIGHTS_DIRECTORY", tmp_path / "package")
    monkeypatch.setattr(weights, "logger", logging.getLogger("lookup"))
    caplog.set_level(logging.INFO)

    def load_detector_hash():
        caplog.clear()
        return load_method("erup", recipe="adverse").info.detector.sha256

    with pytest.raises(UserError, match="weatherbench train erup --suite adverse"):
        load_detector_hash()
    save_checkpoint("erup", tmp_path / "package/adverse/erup.safetensors")
    packaged_hash = load_detector_hash()
    assert "packaged" in caplog.text
    register_latest_weights("erup", "voc-dark", save_checkpoint("erup", seed=1))
    assert load_detector_hash() == packaged_hash
    register_latest_weights("erup", "adverse", Path("erup.safetensors"))
    assert load_detector_hash() != packaged_hash
    assert "your latest" in caplog.text
    Path("erup.safetensors").unlink()
    assert load_detector_hash() == packaged_hash
    assert "no longer there" in caplog.text


def test_components_can_be_overridden_and_combined():
    erup, gdip = save_checkpoint("erup"), save_checkpoint("gdip", seed=1)
    erup_info, gdip_info = load_method("erup", weights=erup).info, load_method(weights=gdip).info
    assert (erup_info.name, erup_info.inference.imgsz, erup_info.inference.nms_iou) == ("erup", 96, 0.5)
    assert (erup_info.detector.licence, erup_info.detector.trained_on) == ("MIT", "two images")
    mixed = load_method(preprocessor=f"erup:{erup}", detector=f"yolov3:{gdip}").info
    assert (mixed.name, mixed.preprocessor, mixed.detector) == (
        "erup + yolov3",
        erup_info.preprocessor,
        gdip_info.detector,
    )
    assert load_method(weights=erup, preprocessor="none").info.name == "yolov3"
    assert load_method(weights=erup, preprocessor="clahe").info.name == "clahe + yolov3"
    assert load_method(weights=erup, trained_on="nothing", trained_ids=[]).detector.trained_keys == {"a", "b"}


def test_checkpoint_must_contain_requested_component():
    with pytest.raises(UserError, match=r"holds gdip \+ yolov3, not erup"):
        load_method("erup", weights=save_checkpoint("gdip"))
    with pytest.raises(UserError, match="not erupt"):
        load_method("erupt", weights=save_checkpoint("erup"))
    with pytest.raises(UserError, match="holds no preprocessor"):
        load_method(preprocessor=str(save_checkpoint("yolov3")), detector="none")
    write_checkpoint(Path("alone.safetensors"), Checkpoint("wunet", create_checkpoint("wunet").preprocessor))
    with pytest.raises(UserError, match="holds no detector"):
        load_method(weights="alone.safetensors")


def test_external_state_dict_has_unknown_training_data():
    torch.save((external := ZeroDce()).state_dict(), "external.pth")
    component = load_method(preprocessor="zero-dce:external.pth", detector="none").preprocessor
    assert hash_weights(component.model) == hash_weights(external)
    assert component.info.trained_on is component.trained_keys is component.model.canvas is None


def test_code_in_external_file_is_not_executed():
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, ("created",)

    torch.save({"e_conv1.weight": DirectoryCreator()}, "unsafe.pth")
    with pytest.raises(UserError, match="more than weights"):
        load_method(preprocessor="zero-dce:unsafe.pth", detector="none")
    assert not Path("created").exists()


def test_converted_ultralytics_checkpoint_gives_equal_detections(real_data_directory):
    require_ultralytics()
    spec = f"ultralytics:{real_data_directory / 'reference/yolov8n-kitti-sample.pt'}"
    write_checkpoint(Path("converted.safetensors"), weights.open_weights(spec, None))
    suite = weatherbench.open_suite("kitti-adverse", real_data_directory / "data/kitti", conditions=["clear"], limit=3)
    runs = [
        weatherbench.evaluate(suite, load_method(detector=detector)) for detector in (spec, "converted.safetensors")
    ]
    expected, actual = (run.predictions("clear") for run in runs)
    assert len(actual.score) > 10
    assert actual.xywh == pytest.approx(expected.xywh, abs=0.01)
    assert actual.score == pytest.approx(expected.score, abs=1e-5)


def test_list_command_shows_methods(cli):
    assert {"erup", "yolov3", "wunet-hsv"} < set(cli("list", "methods").stdout.split())
    assert "erup[:FILE]" in cli("list", "preprocessors").stdout
    assert "erup" not in cli("list", "detectors").stdout

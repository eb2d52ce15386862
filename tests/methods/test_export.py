from pathlib import Path

import numpy as np
import pytest
import torch

import weatherbench
from tests import support
from weatherbench import UserError
from weatherbench.methods.checkpoints import (
    Checkpoint,
    ComponentMetadata,
    build_preprocessor_component,
    write_checkpoint,
)
from weatherbench.methods.provenance import Provenance
from weatherbench.methods.weights import open_weights

pytest.importorskip("onnxscript")


def save_preprocessor(network, **settings):
    torch.manual_seed(0)
    metadata = ComponentMetadata(
        name=network, network=network, settings=settings, imgsz=160, origin=Provenance(licences=("Mine",))
    )
    component = build_preprocessor_component(metadata)
    for parameter in component.module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    write_checkpoint(Path("model.safetensors"), Checkpoint(network, component))
    return "model.safetensors"


@pytest.mark.parametrize("network", ["wunet-fast", "clearview"])
def test_exported_preprocessor_matches_torch_output(network, cli, kitti):
    file = save_preprocessor(network, widths=[8, 8, 8])
    assert cli("export", file, "--frame", 160, 72, "--out", "model.onnx").stdout == "model.onnx\n"
    sample = weatherbench.open_suite("kitti-adverse", kitti).sample("fog-high", "000001")
    original, exported = (
        weatherbench.load_method(preprocessor=spec, detector="none") for spec in (file, "onnx:model.onnx")
    )
    assert np.abs(original.preprocess(sample).astype(int) - exported.preprocess(sample)).max() <= 1
    assert np.abs(original.preprocess(sample).astype(int) - sample.image).mean() > 3
    assert exported.info.preprocessor.licence == "Mine"
    assert str(Path(weatherbench.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def test_a_model_that_differs_from_torch_is_not_written(monkeypatch):
    monkeypatch.setattr("weatherbench.methods.onnx_export.MAX_ABSOLUTE_ERROR", -1)
    with pytest.raises(UserError, match="differs by up to"):
        weatherbench.export_onnx(save_preprocessor("zero-dce", width=2), (32, 8), "model.onnx")
    assert not Path("model.onnx").exists()


def test_existing_file_is_not_overwritten():
    with pytest.raises(UserError, match="already exists"):
        weatherbench.export_onnx(save_preprocessor("wunet-fast"), (64, 32), support.write_text("model.onnx", "mine"))


def test_a_file_created_during_the_export_is_not_replaced(monkeypatch):
    def create_file_and_open_weights(*arguments):
        support.write_text("model.onnx", "user data")
        return open_weights(*arguments)

    monkeypatch.setattr("weatherbench.methods.onnx_export.open_weights", create_file_and_open_weights)
    with pytest.raises(UserError, match="already exists"):
        weatherbench.export_onnx(save_preprocessor("zero-dce", width=2), (32, 8), "model.onnx")
    assert Path("model.onnx").read_text() == "user data"


def test_a_dangling_symlink_is_not_replaced():
    Path("model.onnx").symlink_to("missing.onnx")
    with pytest.raises(UserError, match="already exists"):
        weatherbench.export_onnx(save_preprocessor("wunet-fast"), (64, 32), "model.onnx")

"""The choice of ONNX Runtime's execution provider, against a mock, and the validation of detector outputs."""

from unittest.mock import Mock

import onnxruntime
import pytest
import torch

from tests.methods.adapter_support import create_image, detect_image, save_onnx_model
from weatherbench import UserError, load_method
from weatherbench.methods.onnx_model import CPU_PROVIDER, CUDA_PROVIDER


def save_detector(box="8,8,40,40", score="0.5", label="0"):
    return save_onnx_model(
        f"""(float[1,3,64,64] image) => (float[1,4] boxes, float[1] scores, float[1] labels) {{
            boxes = Constant<value = float[1,4] {{{box}}}>()
            scores = Constant<value = float[1] {{{score}}}>()
            labels = Constant<value = float[1] {{{label}}}>()
        }}""",
        names="['car', 'person']",
    )


def mock_cuda(monkeypatch, available_providers, active_providers):
    """Simulate two CUDA devices, and return the mock of `InferenceSession`. The session itself runs on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)  # restored afterwards
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    session = onnxruntime.InferenceSession("model.onnx", providers=[CPU_PROVIDER])
    session.get_providers = lambda: active_providers
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available_providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session_class := Mock(return_value=session))
    return session_class


@pytest.mark.parametrize("role", ["detector", "preprocessor"])
@pytest.mark.parametrize(
    ("device", "expected_providers"),
    [
        ("cpu", [CPU_PROVIDER]),
        ("auto", [(CUDA_PROVIDER, {"device_id": 0, "use_tf32": 0}), CPU_PROVIDER]),
        ("cuda:1", [(CUDA_PROVIDER, {"device_id": 1, "use_tf32": 0}), CPU_PROVIDER]),
    ],
)
def test_providers_follow_the_device(monkeypatch, role, device, expected_providers):
    components = {"detector": "none", role: save_detector()}
    session_class = mock_cuda(monkeypatch, [CUDA_PROVIDER, CPU_PROVIDER], [CUDA_PROVIDER, CPU_PROVIDER])
    load_method(**components, device=device)
    assert session_class.call_args.kwargs["providers"] == expected_providers


@pytest.mark.parametrize("available_providers", [[CPU_PROVIDER], [CUDA_PROVIDER, CPU_PROVIDER]])
def test_cpu_fallback_is_an_error_for_cuda_and_announced_for_auto(monkeypatch, available_providers):
    spec = save_detector()
    mock_cuda(monkeypatch, available_providers, [CPU_PROVIDER])
    with pytest.raises(UserError, match="onnxruntime-gpu"):
        load_method(detector=spec, device="cuda")
    monkeypatch.setattr("weatherbench.methods.onnx_model.logger", log := Mock())
    method = load_method(detector=spec, device="auto")
    assert "runs on the CPU" in log.warning.call_args.args[0]
    assert method.info.detector.config["provider"] == CPU_PROVIDER
    assert not method.detector.measures_latency


@pytest.mark.parametrize(
    ("output", "expected_message"),
    [
        ({"box": "0.1,0.1,0.6,1.01"}, "not fractions"),
        ({"box": "30,30,10,10"}, "x2 < x1"),
        ({"score": "87"}, r"Scores must be in \[0, 1\]"),
        ({"label": "2"}, "integers from 0 to 1, got 2"),
        ({"label": "0.5"}, "integers from 0 to 1, got 0.5"),
    ],
)
def test_other_output_conventions_are_rejected(output, expected_message):
    with pytest.raises(UserError, match=expected_message):
        detect_image(load_method(detector=save_detector(**output)), create_image(64, 32))


def test_padding_rows_are_ignored():
    method = load_method(detector=save_detector(box="-1,-1,-1,-1", score="-1", label="-1"))
    assert len(detect_image(method, create_image(64, 32)).scores) == 0


@pytest.mark.parametrize(
    ("shape", "values", "metadata", "expected_message"),
    [
        ("1,6,1", "0.5,0.5,0.2,0.2,0.9,0.1", {}, "not fractions"),
        ("1,6,1", "32,32,8,8,2.5,-4", {}, "Scores must be"),
        ("1,1,7", "32,32,8,8,0.9,0.9,0.1", {}, "does not fit 2 classes"),
        ("1,1,6", "0.5,0.5,0.2,0.2,0.9,0.1", {"head": "RTDETRDecoder"}, "current version of Ultralytics"),
    ],
)
def test_single_outputs_in_other_conventions_are_rejected(shape, values, metadata, expected_message):
    spec = save_onnx_model(
        f"""(float[1,3,64,64] image) => (float[{shape}] output) {{
            output = Constant<value = float[{shape}] {{{values}}}>()
        }}""",
        names="['car', 'person']",
        **metadata,
    )
    with pytest.raises(UserError, match=expected_message):
        detect_image(load_method(detector=spec), create_image(64, 32))

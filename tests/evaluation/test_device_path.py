"""The device path of evaluation, checked without a GPU."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.device_work import count_device_work
from tests.support import Blocks, write_text
from weatherbench import evaluate, load_method, open_suite
from weatherbench.errors import UserError
from weatherbench.evaluation.engine import InferenceEngine
from weatherbench.evaluation.evaluator import run_inference
from weatherbench.evaluation.quality import compute_row_errors, compute_ssim
from weatherbench.methods.detectors.networks import build_detector
from weatherbench.methods.preprocessors.filters import planes
from weatherbench.methods.replicas import build_replicas
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.torch_utils.devices import resolve_devices
from weatherbench.torch_utils.transfers import PendingDownload
from weatherbench.utils.executors import map_round_robin
from weatherbench.utils.plugins import load_plugin

RECIPE = "streets-adverse"
CONDITIONS = ["clear", "fog-high", "rain-high"]
requires_cuda_build = pytest.mark.skipif(
    not torch.backends.cuda.is_built(), reason="fake CUDA tensors need a CUDA build of torch"
)


@pytest.fixture(scope="module")
def suite():
    return open_suite(RECIPE, conditions=CONDITIONS, limit=2)


def use_device_kernels(monkeypatch, with_filters=True):
    monkeypatch.setattr("weatherbench.torch_utils.devices.uses_cpu_kernels", lambda tensor: False)
    if with_filters:
        monkeypatch.setattr(planes, "can_use_cpu_kernels", lambda images: False)


def build_engine(method, batch_size=None):
    return InferenceEngine(method, np.arange(len(method.batch_detector.classes)), Size(96, 40), True, batch_size)


def prepare_suite(engine, suite):
    (frames,) = suite.plan.frames.values()
    return [sample for frame in frames for sample in engine.prepare_samples(suite.iterate_samples(frame, CONDITIONS))]


def load_erup(**options):
    return load_method("erup", recipe=RECIPE, **{"device": "cpu"} | options)


def load_ultralytics_method(architecture):
    pytest.importorskip("ultralytics")
    detector = build_detector("ultralytics", {"architecture": architecture}, ["Car"])
    detector.fuse_layers()
    return load_method(preprocessor=torch.nn.Sigmoid(), detector=detector, imgsz=64, conf=0, device="cpu")


def assert_equal_detections(actual_results, expected_results):
    assert [result.key for result in actual_results] == [result.key for result in expected_results]
    assert any(len(result.detections.scores) for result in expected_results)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        np.testing.assert_equal(tuple(actual.detections), tuple(expected.detections))


@pytest.mark.parametrize("name", ["erup", "yolov8n"])
def test_a_batch_of_any_size_synchronizes_once(name, suite, monkeypatch):
    use_device_kernels(monkeypatch)
    engine = build_engine(load_erup() if name == "erup" else load_ultralytics_method(name), batch_size=6)
    samples = prepare_suite(engine, suite)
    for batch_size in (1, 6):
        with count_device_work() as work:
            results = engine.run_batches(samples[:batch_size])
        assert work.synchronizations == {"cpu": 1}
        assert [result.quality.ssim is not None for result in results] == [True] * batch_size


def test_each_clear_image_is_uploaded_once_as_uint8(suite, monkeypatch):
    use_device_kernels(monkeypatch)
    engine = build_engine(load_erup(), batch_size=2)  # each frame spans two batches
    samples = prepare_suite(engine, suite)
    with count_device_work() as work:
        engine.run_batches(samples)
    input_bytes = sum(sample.input_image.nbytes for sample in samples)
    assert work.uploaded_bytes == {torch.uint8: input_bytes + 2 * samples[0].clear_image.nbytes}


def test_device_kernels_give_the_results_of_cpu_kernels(suite, monkeypatch):
    engine = build_engine(load_erup(), batch_size=2)
    expected_results = engine.run_batches(prepare_suite(engine, suite))
    use_device_kernels(monkeypatch, with_filters=False)  # the filters' variants round differently
    actual_results = engine.run_batches(prepare_suite(engine, suite))
    assert_equal_detections(actual_results, expected_results)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert actual.quality == pytest.approx(expected.quality, rel=1e-4)


@pytest.mark.parametrize(("scale", "message"), [(np.nan, "returned NaN"), (255, "mean of"), (-9, "far below 0")])
def test_deferred_checks_name_the_preprocessor(scale, message, suite):
    preprocessor = torch.nn.Identity()
    preprocessor.forward = lambda images: images * scale
    engine = build_engine(load_method("yolov3", recipe=RECIPE, preprocessor=preprocessor, device="cpu"))
    with pytest.raises(UserError, match=f"The preprocessor .*{message}"):
        engine.run_batches(prepare_suite(engine, suite)[:1])


def move_to_fake_cuda(module):
    """`Module.to` needs a driver."""
    for layer in module.modules():
        for tensors in (layer._parameters, layer._buffers):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")


@requires_cuda_build
@pytest.mark.parametrize("architecture", [None, "yolov8n", "yolov10n"])
def test_detectors_select_candidates_on_fake_cuda(architecture):
    detector = (load_ultralytics_method(architecture) if architecture else load_erup()).batch_detector
    with FakeTensorMode(), torch.no_grad():
        move_to_fake_cuda(detector)
        candidates = detector.compute_candidates(torch.rand(2, 3, 60, 90, device="cuda"), InferenceSettings())
    assert (candidates.device.type, candidates.dtype) == ("cuda", torch.float32)
    assert candidates.shape[::2] == (2, 6)


@requires_cuda_build
@requires_cuda_build
def test_yolov8_loss_stays_on_fake_cuda():
    pytest.importorskip("ultralytics")
    detector = build_detector("ultralytics", {"architecture": "yolov8n"}, ["Car"]).eval()
    with FakeTensorMode(), torch.no_grad():
        move_to_fake_cuda(detector)
        terms = detector.compute_loss(torch.rand(2, 3, 64, 96, device="cuda"), torch.rand(32, 6, device="cuda"))
    assert [term.device.type for term in terms.values()] == ["cuda"] * 3


def test_download_waits_for_an_event_after_its_copy(monkeypatch):
    cuda = Mock()
    monkeypatch.setattr(torch.cuda, "Event", cuda.Event)
    monkeypatch.setattr(torch.cuda, "current_stream", cuda.current_stream)
    with FakeTensorMode(), count_device_work() as work:
        images = torch.rand(2, 3, 20, 30, device="cuda:0")
        event = cuda.Event.return_value
        event.record.side_effect = lambda stream: cuda.count_copies(work.synchronizations["cpu"])
        download = PendingDownload({"rows": compute_row_errors(images, images), "ssim": compute_ssim(images, images)})
        event.synchronize.assert_not_called()
        tensors = download.wait_for_tensors()
    cuda.current_stream.assert_called_once_with(torch.device("cuda:0"))
    cuda.count_copies.assert_called_once_with(1)
    event.synchronize.assert_called_once()
    assert {name: tensor.shape for name, tensor in tensors.items()} == {"rows": (2, 20), "ssim": (2,)}


def test_replicas_share_the_work_with_equal_results(monkeypatch):
    suite = open_suite(RECIPE, conditions=CONDITIONS, limit=7)
    expected_results = list(run_inference(suite, build_engine(load_erup()), 1))
    launch_batches, launches = InferenceEngine.launch_batches, []

    def record_launch(engine, samples):
        launches.append((threading.current_thread(), engine.method.batch_detector))
        return launch_batches(engine, samples)

    monkeypatch.setattr(InferenceEngine, "launch_batches", record_launch)
    assert_equal_detections(list(run_inference(suite, build_engine(load_erup(device="cpu,cpu")), 1)), expected_results)
    threads, detectors = map(set, zip(*launches, strict=True))
    assert (len(launches), len(set(launches)), len(threads), len(detectors)) == (3, 2, 2, 2)


def test_a_replica_of_a_fused_model_uses_only_its_own_weights():
    method = load_ultralytics_method("yolov8n")
    method = load_method(detector=method.batch_detector, conf=0, device="cpu,cpu")
    original, replica = build_replicas(method, 2)
    images = torch.rand(1, 3, 64, 64)
    (expected,) = original.detect(images, Size(64, 64))
    with torch.no_grad():
        for parameter in original.batch_detector.parameters():
            parameter.fill_(torch.nan)
    np.testing.assert_equal(tuple(replica.detect(images, Size(64, 64))[0]), tuple(expected))


@pytest.mark.parametrize("in_threads", [False, True])
def test_next_item_is_launched_before_a_result_is_handled(in_threads):
    is_second_launched = threading.Event()

    def launch(item):
        if item:
            is_second_launched.set()
            raise ValueError("second item")
        return item

    results = map_round_robin([launch], [0, 1], in_threads)
    assert next(results) == 0
    assert is_second_launched.wait(timeout=30)
    with pytest.raises(ValueError, match="second item"):
        next(results)


def test_device_names_select_gpus(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # restored after the test
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    expected = {"auto": ["cuda"], "cuda": ["cuda"], "cuda:1, cuda": ["cuda:1", "cuda:0"]}
    assert {names: list(map(str, resolve_devices(names))) for names in expected} == expected
    for names, message in {"cuda:0,cpu": "one type", "cuda:0,cuda:3": "not available", "cuda:0,1": "device"}.items():
        with pytest.raises(UserError, match=message):
            resolve_devices(names)


def test_plugin_detector_runs_with_its_own_current_device(suite, monkeypatch):
    selected_devices, devices_during_calls = [], []

    @contextmanager
    def track_selected_device(device):
        selected_devices.append(device)
        yield
        selected_devices.pop()

    class RecordingDetector(Blocks):
        def __call__(self, image):
            devices_during_calls.append(list(selected_devices))
            return [], [], []

    monkeypatch.setattr("weatherbench.evaluation.engine.select_current_device", track_selected_device)
    engine = InferenceEngine(load_method(detector=RecordingDetector(), device="cpu"), np.arange(3), None, False, None)
    engine.run_batches(engine.prepare_samples([next(iter(suite))]))
    assert devices_during_calls == [[]]


def test_worker_threads_do_not_use_mps():
    detector = Blocks()
    detector.thread_safe = True
    method = load_method(detector=detector, device="cpu")
    runs_in_threads = {
        name: InferenceEngine(
            replace(method, device=torch.device(name)), np.arange(3), None, False, None
        ).runs_in_threads
        for name in ("cuda", "mps")
    }
    assert runs_in_threads == {"cuda": True, "mps": False}


PLUGIN_SOURCE = """
import threading

class Plugin:
    classes, thread_safe, threads = ("Car", "Pedestrian", "Cyclist"), {thread_safe}, set()

    def __call__(self, image):
        self.threads.add(threading.current_thread())
        return {output}

plugin = Plugin()
"""


@pytest.mark.parametrize(
    ("thread_safe", "detector_directory", "uses_threads"), [(True, "a", True), (False, "a", False), (True, "b", False)]
)
def test_only_thread_safe_plugins_of_one_directory_use_threads(thread_safe, detector_directory, uses_threads, suite):
    preprocessor_path = write_text("a/restore.py", PLUGIN_SOURCE.format(thread_safe=thread_safe, output="image"))
    detector_source = PLUGIN_SOURCE.format(thread_safe=thread_safe, output="[], [], []")
    detector_path = write_text(f"{detector_directory}/detect.py", detector_source)
    specs = {"preprocessor": f"{preprocessor_path}:plugin", "detector": f"{detector_path}:plugin"}
    evaluate(suite, load_method(**specs, device="cpu"), workers=2)
    for spec in specs.values():
        assert bool(load_plugin(spec).target.threads - {threading.main_thread()}) == uses_threads

import numpy as np
import pytest
import torch

from weatherbench import evaluate, load_method, open_suite
from weatherbench.evaluation.engine import InferenceEngine
from weatherbench.methods.detectors.postprocessing import select_candidates, select_detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.torch_utils.transfers import PendingDownload, upload_images

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("name", ["yolov3", "erup", "gdip", "wunet"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.001), ("float16", 0.01)])
def test_cuda_results_match_cpu(name, precision, tolerance):
    suite = open_suite("streets-adverse", conditions=["clear", "rain-high"])
    cpu_results, cuda_results = (
        evaluate(suite, load_method(name, recipe="streets-adverse", **options), ssim=True).record.conditions
        for options in ({"device": "cpu"}, {"device": "cuda", "precision": precision})
    )
    for condition, expected in cpu_results.items():
        actual = cuda_results[condition]
        assert (actual.map50, actual.mse, actual.ssim) == pytest.approx(
            (expected.map50, expected.mse, expected.ssim), abs=tolerance
        )


def test_auto_device_selects_cuda():
    assert load_method(detector="none").device.type == "cuda"


@pytest.mark.parametrize("box_count", [100, 8400])  # CUDA sorts short and long rows with different kernels
def test_cuda_candidates_equal_cpu_with_ties_and_nan(box_count):
    torch.manual_seed(0)
    xyxy, scores = 100 * torch.rand(3, box_count, 4), torch.randint(50, (3, box_count, 8)) / 50
    scores[2, -1, -1], inference = -torch.nan, InferenceSettings(conf=0.1)
    expected, actual = (
        [
            np.column_stack(select_detections(table, inference, False))
            for table in select_candidates(xyxy.to(device), scores.to(device), inference).cpu().numpy()
        ]
        for device in ("cpu", "cuda")
    )
    np.testing.assert_equal(actual[:2], expected[:2])
    assert not np.isfinite(actual[2][0, 4])


def test_transfers_are_correct_while_the_device_is_busy():
    downloads = []
    for value in range(20):
        torch.cuda._sleep(10_000_000)  # cycles; the host runs ahead, and could reuse a pinned buffer too early
        images = upload_images([np.full((64, 64, 3), value, np.uint8)], torch.device("cuda"))
        downloads.append(PendingDownload({"images": images.float()}))
    actual = [download.wait_for_tensors()["images"].unique().tolist() for download in downloads]
    assert actual == [[value] for value in range(20)]


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", ["yolov3", "erup", "gdip", "wunet"])
def test_launching_a_batch_does_not_synchronize(name):
    method = load_method(name, recipe="streets-adverse", device="cuda")
    engine = InferenceEngine(method, np.arange(3), Size(96, 40), True, None)
    suite = open_suite("streets-adverse", conditions=["rain-high"], limit=3)
    samples = [prepared for sample in suite for prepared in engine.prepare_samples([sample])]
    engine.run_batches(samples)  # warm-up
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = engine.launch_batches(samples)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(engine.finish_batches(batches)) == 3


def test_replicas_match_one_gpu():
    """With one GPU, both replicas are on it."""
    suite = open_suite("streets-adverse", limit=20)
    expected_results, actual_results = (
        evaluate(suite, load_method("erup", recipe="streets-adverse", device=device)).record.conditions
        for device in ("cuda:0", f"cuda:0,cuda:{torch.cuda.device_count() - 1}")
    )
    for condition, expected in expected_results.items():
        actual = actual_results[condition]
        assert (actual.map50, actual.mse) == pytest.approx((expected.map50, expected.mse), abs=1e-6)

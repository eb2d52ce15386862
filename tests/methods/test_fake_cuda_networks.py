"""The preprocessor networks and the YOLOv3 loss on fake CUDA tensors, which reject host tensors and value reads."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.device_work import count_device_work
from tests.methods.test_networks import SMALL_NETWORKS
from tests.methods.test_yolov3 import CPU_SETTINGS
from weatherbench.methods.detectors.networks import build_detector
from weatherbench.methods.preprocessors.canvas import apply_inside
from weatherbench.methods.preprocessors.networks import ObjectiveKind, build_network, get_network_entry

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")


def call_on_fake_cuda(build_module, monkeypatch):
    with torch.device("cuda"), monkeypatch.context() as patch:
        patch.setattr(torch.nn.Module, "to", lambda module, **options: module)  # it needs a real device
        return build_module()


@pytest.fixture(autouse=True)
def _use_fake_tensors():
    with FakeTensorMode(), torch.no_grad():
        yield


@pytest.mark.parametrize("case_name", SMALL_NETWORKS)
def test_preprocessor_stays_on_device(case_name, monkeypatch):
    name, settings = SMALL_NETWORKS[case_name]
    network = call_on_fake_cuda(lambda: build_network(name, settings), monkeypatch)
    images, objective = torch.rand(2, 3, 32, 64, device="cuda"), get_network_entry(name).objective
    with count_device_work() as work:
        outputs = [network(images)]
        if objective is ObjectiveKind.DETECTION:
            outputs.append(apply_inside(network, images, images.new_zeros(2, 4, dtype=torch.int64)))
        elif objective is ObjectiveKind.RESTORATION:
            outputs.append(network.compute_loss(images, images))
        else:
            outputs.extend(network.compute_guided_loss(images, images, lambda features: [features]).values())
    assert all(output.is_cuda for output in outputs)
    assert work.synchronizations == {}


def test_yolov3_loss_stays_on_device(monkeypatch):
    detector = call_on_fake_cuda(lambda: build_detector("yolov3", CPU_SETTINGS, ["a", "b"]), monkeypatch)
    with count_device_work() as work:
        terms = detector.compute_loss(torch.rand(2, 3, 64, 96, device="cuda"), torch.rand(32, 6, device="cuda"))
    assert all(term.is_cuda for term in terms.values())
    assert work.synchronizations == {}

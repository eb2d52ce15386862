"""`preprocessor_size`, which overrides the size at which a preprocessor network runs."""

import numpy as np
import pytest
import torch

from tests.methods.adapter_support import create_image
from weatherbench import UserError, load_method
from weatherbench.methods.preprocessors.sci import Sci
from weatherbench.methods.preprocessors.zero_dce import ZeroDce
from weatherbench.structures.images import Size

DETECTOR = "yolov3@streets-adverse"


@pytest.mark.parametrize(
    ("name", "network_class", "default_size", "other_size"),
    [("zero-dce", ZeroDce, "source", "detector"), ("sci", Sci, "detector", "source")],
)
def test_size_is_applied_and_recorded_unless_it_is_the_default(name, network_class, default_size, other_size):
    torch.save(network_class().state_dict(), "weights.pth")
    methods = {
        size: load_method(preprocessor=f"{name}:weights.pth", detector=DETECTOR, imgsz=64, preprocessor_size=size)
        for size in (None, default_size, other_size)
    }
    for size, expected_shape in {"detector": (32, 64, 3), "source": (80, 160, 3)}.items():
        assert np.shape(methods[size].resize_input(create_image(160, 80), Size(160, 80))) == expected_shape
    assert methods[default_size].info == methods[None].info
    assert methods[other_size].info.preprocessor.config["input_size"] == other_size
    assert methods[other_size].info.name.startswith(f"{name} at {other_size} size + ")


@pytest.mark.parametrize(
    ("preprocessor", "detector", "size", "expected_message"),
    [
        ("wunet@streets-adverse", DETECTOR, "source", "input size of its own"),
        ("clahe", DETECTOR, "detector", "applies to networks"),
        ("erup@streets-adverse", "none", "detector", "needs a detector"),
        ("clahe", DETECTOR, "full", "preprocessor_size"),
    ],
)
def test_size_that_cannot_apply_is_rejected(preprocessor, detector, size, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_method(preprocessor=preprocessor, detector=detector, preprocessor_size=size)

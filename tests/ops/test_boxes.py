import numpy as np
import pytest
import torch
from torchvision import ops

from weatherbench.ops import boxes
from weatherbench.structures.images import Size

XYXY = np.random.default_rng(0).uniform(-20, 120, (50, 2, 2)).cumsum(axis=1).reshape(50, 4)


@pytest.mark.parametrize("convert_array", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("formats", [("xyxy", "xywh"), ("xywh", "xyxy"), ("xyxy", "cxcywh"), ("cxcywh", "xyxy")])
def test_conversions_match_torchvision(formats, convert_array):
    actual = getattr(boxes, "convert_{}_to_{}".format(*formats))(convert_array(XYXY))
    assert type(actual) is type(convert_array(XYXY))
    assert np.asarray(actual) == pytest.approx(ops.box_convert(torch.from_numpy(XYXY), *formats).numpy())


def test_areas_and_clipping_match_torchvision():
    tensor = torch.from_numpy(XYXY)
    assert boxes.compute_areas(XYXY) == pytest.approx(ops.box_area(tensor).numpy())
    assert boxes.clip_boxes(XYXY, Size(100, 60)) == pytest.approx(ops.clip_boxes_to_image(tensor, (60, 100)).numpy())


def test_scaling_uses_the_width_for_x_and_the_height_for_y():
    assert boxes.scale_boxes(np.array([[10, 10, 20, 40]]), Size(100, 50), Size(200, 25)).tolist() == [[20, 5, 40, 20]]

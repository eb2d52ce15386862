"""State dicts with the key names of GDIP's authors. No real file was available."""

import pytest
import torch

from weatherbench import UserError
from weatherbench.methods.detectors.yolov3 import YoloV3
from weatherbench.methods.preprocessors.gdip import Gdip, MultiLevelGdip
from weatherbench.methods.weights import open_weights

UNIT_SUFFIXES = [
    "_Convolutional__conv.weight",
    *(
        f"_Convolutional__norm.{name}"
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
    ),
]
HEAD_SIZES = {"gate": 7, "wb": 3, "gamma": 1, "sharpning": 1, "defogging": 1, "contrast": 1, "tone": 8}


def list_detector_keys():
    """Return the authors' keys, in the order in which their layers run."""
    units = ["conv"]
    for stage, depth in enumerate([1, 2, 8, 8, 4]):
        blocks = [f"rb_5_{stage}_{index}" for index in range(depth)] if stage else ["rb_5_0"]
        units += [f"conv_5_{stage}", *(f"{block}._Residual_block__conv{unit}" for block in blocks for unit in (1, 2))]
    keys = [f"_Yolov3__backnone._Darknet53__{unit}.{suffix}" for unit in units for suffix in UNIT_SUFFIXES]
    for level in range(3):
        units = [*(f"conv_set_{level}.{index}" for index in range(5)), f"conv{level}_0"]
        names = [f"{unit}.{suffix}" for unit in units for suffix in UNIT_SUFFIXES]
        names += [f"conv{level}_1._Convolutional__conv.{kind}" for kind in ("weight", "bias")]
        if level < 2:
            names += [f"conv{level}.{suffix}" for suffix in UNIT_SUFFIXES]
        keys += [f"_Yolov3__fpn._FPN_YOLOV3__{name}" for name in names]
    return [f"yolov3.{key}" for key in keys]


def create_numbered_tensor(shape, number):
    """Return a tensor of `shape` that is filled with `number`, and takes one element in a file."""
    return torch.tensor(float(number)).expand(shape)


def list_detector_tensors(detector):
    names = ("backbone", "branches.2", "laterals.1", "branches.1", "laterals.0", "branches.0")
    return [tensor for name in names for tensor in detector.get_submodule(name).state_dict().values()]


def create_state_dict(network, class_count):
    """Return tensors under the authors' keys. Detector tensor N holds N, and row R of the gates holds R."""
    with torch.device("meta"):
        detector = YoloV3([""] * class_count)
        encoder = (Gdip if network == "gdip" else MultiLevelGdip)().encoder
    pairs = zip(list_detector_keys(), list_detector_tensors(detector), strict=True)
    tensors = {key: create_numbered_tensor(tensor.shape, number) for number, (key, tensor) in enumerate(pairs)}
    encoder_prefix = "gated_dip.encoder" if network == "gdip" else "multi_gdip.vision_encoder"
    for stage, layer in enumerate(encoder.convolutions, 1):
        shapes = {f"{encoder_prefix}.conv_{stage}": layer.weight.shape}
        if network == "mgdip" or stage == 5:
            block_prefix = "gated_dip" if network == "gdip" else f"multi_gdip.gdip{stage}"
            shapes[f"{encoder_prefix}.linear_proj_{stage}"] = (256, layer.out_channels)
            for number, (name, size) in enumerate(HEAD_SIZES.items()):
                tensors[f"{block_prefix}.{name}_module.0.weight"] = create_numbered_tensor((size, 256), stage)
                tensors[f"{block_prefix}.{name}_module.0.bias"] = torch.arange(size) + 10.0 * number
        for name, shape in shapes.items():
            tensors[f"{name}.0.weight"] = create_numbered_tensor(shape, stage)
            tensors[f"{name}.0.bias"] = create_numbered_tensor(shape[:1], stage)
    return tensors


@pytest.mark.parametrize(
    ("network", "class_count", "key_count", "expected_classes"),
    [("gdip", 5, 464, ["person", "bicycle", "car"]), ("mgdip", 10, 528, ["bicycle", "boat", "bottle"])],
)
def test_each_tensor_reaches_its_layer(network, class_count, key_count, expected_classes):
    tensors = create_state_dict(network, class_count)
    assert len(tensors) == key_count
    torch.save({"epoch": 3, "model": dict(sorted(tensors.items()))}, "best.pt")
    checkpoint = open_weights(f"{network}:best.pt", None)
    detector, blocks = checkpoint.detector.module, checkpoint.preprocessor.module.blocks
    assert [tensor.flatten()[0].item() for tensor in list_detector_tensors(detector)] == list(range(438))
    assert (detector.classes[:3], detector.imgsz) == (expected_classes, 448)
    for stage, block in enumerate(blocks, 6 - len(blocks)):
        assert block.head[0].bias[0] == block.head[2].weight[0, 0] == stage
        assert block.head[2].bias.tolist() == [2, 0, 1, 3, 4, 5, 6, 10, 11, 12, 20, 30, 40, 50, *range(60, 68)]


@pytest.mark.parametrize(
    ("network", "class_count", "expected_message"),
    [("mgdip", 5, "holds gdip, not mgdip"), ("gdip", 20, "75 channels, not 30 or 45")],
)
def test_other_networks_and_unknown_classes_are_rejected(network, class_count, expected_message):
    torch.save(create_state_dict("gdip", class_count), "best.pt")
    with pytest.raises(UserError, match=expected_message):
        open_weights(f"{network}:best.pt", None)

"""Tiny Transformers models, built from configs and saved by the library."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests.methods.adapter_support import assert_detections_match, create_image, detect_image, detect_with_limit
from weatherbench import UserError, load_method
from weatherbench.depth.estimators import load_estimator

IMAGE = create_image(128, 40)
PADDING_OPTIONS = {
    "size": {"max_height": 128, "max_width": 128},
    "do_pad": True,
    "pad_size": {"height": 128, "width": 128},
}


def save_detector(family, **processor_options):
    """Save a detector and its image processor in the directory `tiny`, and return both."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4])
    options = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "d_model": 32}
    if family == "RTDetr":
        options |= {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        options |= {"num_queries": 20}
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, num_labels=2, **options)
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_uniform_(parameter, a=1)
    processor = getattr(transformers, f"{family}ImageProcessor")(**processor_options)
    model.save_pretrained("tiny")
    processor.save_pretrained("tiny")
    return model, processor


@pytest.mark.parametrize("family", ["Detr", "RTDetr"])
def test_padded_input_and_boxes_follow_the_fine_tuning_convention(family):
    model, processor = save_detector(family, **PADDING_OPTIONS)
    annotations = {"image_id": 0, "annotations": [{"bbox": [0, 0, 128, 40], "category_id": 0, "area": 1}]}
    inputs = processor(Image.fromarray(IMAGE), annotations=annotations, return_tensors="pt")
    # The training target of a box around the whole image gives the scale from normalized coordinates to pixels.
    target_size = (torch.tensor([40, 128]) / inputs["labels"][0]["boxes"][0, [3, 2]]).tolist()
    with torch.no_grad():
        (expected,) = processor.post_process_object_detection(model(inputs["pixel_values"]), 0.001, [target_size])
    assert_detections_match(
        detect_image(load_method(detector="hf:tiny"), IMAGE),
        expected["boxes"].numpy().clip(0, [128, 40] * 2),
        expected["scores"],
        expected["labels"],
    )


@pytest.mark.parametrize("processor_options", [{}, PADDING_OPTIONS])
def test_imgsz_is_rounded_up_to_the_stride(processor_options):
    save_detector("RTDetr", **processor_options)
    method = load_method(detector="hf:tiny", imgsz=140)
    input_shapes = []
    method.batch_detector.model.model.backbone.register_forward_pre_hook(
        lambda _, inputs: input_shapes.append(inputs[0].shape)
    )
    detect_image(method, IMAGE)
    assert method.inference.imgsz == 160
    assert input_shapes == [(1, 3, 160, 160)]


def test_top_k_follows_max_detections():
    save_detector("ConditionalDetr", size={"shortest_edge": 40, "longest_edge": 128})
    assert len(detect_with_limit(load_method(detector="hf:tiny", conf=0), IMAGE, 400).scores) == 400


@pytest.mark.parametrize("max_depth", [10, 20, 80])
def test_only_outdoor_depth_models_are_accepted(max_depth):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    transformers.GLPNForDepthEstimation(transformers.GLPNConfig(max_depth=max_depth, **sizes)).save_pretrained("tiny")
    transformers.GLPNImageProcessor().save_pretrained("tiny")
    if max_depth == 80:
        assert np.median(load_estimator("hf:tiny")(create_image(64, 64))) == pytest.approx(40, abs=1)
    else:
        with pytest.raises(UserError, match=f"indoor depth model: its max_depth is {max_depth} m"):
            load_estimator("hf:tiny")

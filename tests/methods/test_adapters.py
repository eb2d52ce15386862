"""Each framework's adapter against that framework's own pipeline, or against a model with a known output."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.methods.adapter_support import detect_image, save_onnx_model
from tests.oracles import compute_pycocotools_scores
from tests.support import write_text
from weatherbench import UserError, evaluate, generate, load_method, open_suite
from weatherbench.methods.detectors.fusion import fuse_layers
from weatherbench.methods.detectors.ultralytics import import_ultralytics

RED_IMAGE = np.broadcast_to(np.uint8([255, 0, 0]), (64, 128, 3)).copy()


def capture_input_channel_means(method, layer):
    """Return the mean of each channel of the input of `layer` for a red image."""
    captured = []
    layer.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0]))
    detect_image(method, RED_IMAGE)
    return captured[0].mean(dim=(0, 2, 3)).tolist()


@pytest.fixture(scope="module")
def reference_checkpoint(real_data_directory):
    return real_data_directory / "reference/yolov8n-kitti-sample.pt"


def test_ultralytics_receives_rgb_at_its_training_size(tmp_path):
    model = import_ultralytics().DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    torch.save({"model": model, "train_args": {"imgsz": 128}}, "fresh.pt")
    method = load_method(detector="ultralytics:fresh.pt")
    assert capture_input_channel_means(method, method.batch_detector.model.model[0]) == [1, 0, 0]
    assert (method.inference.imgsz, method.inference.conf, method.inference.nms_iou) == (128, 0.001, 0.7)


@pytest.mark.parametrize("architecture", ["yolo11n", "yolov10n"])
def test_layer_fusion_preserves_output(architecture):
    model = import_ultralytics().DetectionModel(f"{architecture}.yaml", nc=2, verbose=False)
    for layer in model.modules():
        layer.momentum = 1  # so that one pass gives every batch norm fitting statistics
    model(images := torch.rand(4, 3, 96, 128))
    captured = []
    model.model[-2].register_forward_hook(lambda _, inputs, output: captured.append(output))
    with torch.inference_mode():
        model.eval()(images)
        fuse_layers(model)(images)
    assert captured[0].std() > 0.1
    torch.testing.assert_close(*captured, atol=0.02, rtol=0.02)


def test_ultralytics_runs_no_code_from_a_checkpoint():
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (Path("created"),)

    Path("unsafe.pt").write_bytes(pickle.dumps({"model": FileCreator()}, 2))
    with pytest.raises(UserError, match=r"unsafe\.pt"):
        load_method(detector="ultralytics:unsafe.pt")
    assert not Path("created").exists()


def test_ultralytics_equals_its_own_predict(real_data_directory, reference_checkpoint):
    method = load_method(detector=f"ultralytics:{reference_checkpoint}", conf=0.4)
    from ultralytics import YOLO

    model = YOLO(reference_checkpoint)
    for sample in open_suite("clear", real_data_directory / "data/kitti", limit=4):
        expected = model(Image.fromarray(sample.image), conf=0.4, verbose=False)[0].boxes
        actual = detect_image(method, sample.image)
        assert actual.labels.tolist() == expected.cls.tolist()
        np.testing.assert_allclose(actual.scores, expected.conf, atol=1e-4)
        np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=1.5)  # it undoes the resize by an unrounded scale


def test_reference_detector_scores_match_pycocotools_at_any_batch_size(real_data_directory, reference_checkpoint):
    options = {
        "conditions": ["clear", "rain-high"],
        "ids": (real_data_directory / "data/kitti/ImageSets/val.txt").read_text().split()[::12],
    }
    suite_directory = generate("kitti-adverse", real_data_directory / "data/kitti", "suite", **options)
    method = load_method(detector=f"ultralytics:{reference_checkpoint}")
    unbatched = evaluate(open_suite(suite_directory), method, batch_size=1, out="run").record.conditions
    batched = evaluate(
        open_suite("kitti-adverse", real_data_directory / "data/kitti", **options), method, batch_size=16
    ).record.conditions
    assert unbatched["clear"].map50 > 0.25 > unbatched["rain-high"].map50 > 0
    for name, actual in unbatched.items():
        assert batched[name].map50 == pytest.approx(actual.map50, abs=1e-3)
        expected = compute_pycocotools_scores(f"suite/test/{name}/annotations.json", f"run/predictions/{name}.json")
        assert [actual.map50_95, actual.map50, actual.map75] == pytest.approx(expected, abs=1e-9)


def test_onnx_detector_decodes_named_outputs():
    """Its score for each class is the mean of one channel; the image fills half of its square."""
    spec = save_onnx_model("""(float[1,3,64,64] image) => (float[3,4] boxes, float[3] scores, int64[3] labels) {
        boxes = Constant<value = float[3,4] {0,16,32,48, 0,16,32,48, 0,16,32,48}>()
        scores = ReduceMean<axes = [0,2,3], keepdims = 0>(image)
        labels = Constant<value = int64[3] {0,1,2}>()
    }""")
    with pytest.raises(UserError, match=r"model\.txt"):
        load_method(detector=spec)
    write_text("model.txt", "red\ngreen\nblue\n")
    detections = detect_image(load_method(detector=spec), RED_IMAGE)
    assert (detections.labels[0], detections.xyxy[0].tolist()) == (0, [0, 0, 64, 64])
    assert detections.scores[:2] == pytest.approx([(1 + 114 / 255) / 2, 114 / 255 / 2], abs=1e-4)


@pytest.mark.parametrize("shape", ["N,3,H,W", "2,3,64,160"])
def test_onnx_preprocessor_supports_fixed_and_dynamic_shapes(kitti, shape):
    spec = save_onnx_model(f"""(float[{shape}] image) => (float[{shape}] out) {{
        gains = Constant<value = float[1,3,1,1] {{1, 0, 0}}>()
        out = Mul(image, gains)
    }}""")
    sample = open_suite("clear", kitti).sample("clear", "000000")
    assert np.array_equal(load_method(preprocessor=spec, detector="none").preprocess(sample), sample.image * [1, 0, 0])


def test_transformers_equals_its_own_pipeline():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.YolosConfig(**sizes, image_size=[64, 128], num_detection_tokens=5, initializer_range=0.5)
    model = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    model.save_pretrained("tiny")
    processor.save_pretrained("tiny")
    image = np.random.default_rng(0).integers(0, 256, (64, 128, 3), dtype=np.uint8) // np.uint8([1, 2, 8])
    with torch.no_grad():
        outputs = model(**processor(Image.fromarray(image), return_tensors="pt"))
    expected = processor.post_process_object_detection(outputs, 0.001, [(64, 128)])[0]
    order = expected["scores"].argsort(descending=True)
    actual = detect_image(load_method(detector="hf:tiny"), image)
    np.testing.assert_allclose(actual.scores, expected["scores"][order], atol=1e-4)
    np.testing.assert_allclose(actual.xyxy, expected["boxes"][order].numpy().clip(0, [128, 64] * 2), atol=0.01)

    transformers.YolosModel(config).save_pretrained("tiny")
    with pytest.raises(UserError, match="not a whole detector"):
        load_method(detector="hf:tiny")


def test_torchvision_receives_rgb_and_inference_thresholds(monkeypatch):
    from torchvision import models

    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    weights = models.get_model(name, weights_backbone=None).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    method = load_method(detector=f"torchvision:{name}", imgsz=128)
    red, green, blue = capture_input_channel_means(method, method.batch_detector.model.backbone)
    assert red > 2 and max(green, blue) < -1.5
    detections = detect_image(method, RED_IMAGE)
    assert (
        len(detections.scores) > 100 and detections.scores.max() < 0.05
    )  # its default cap and threshold would leave none
    assert method.batch_detector.classes[1] == "person"
    with pytest.raises(UserError, match="Did you mean"):
        load_method(detector="torchvision:fasterrcnn_resnet50")

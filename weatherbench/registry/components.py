"""The preprocessors and detectors that a spec can name."""

from typing import NamedTuple


class LoaderEntry(NamedTuple):
    """A loader that the spec `NAME` or `NAME:ARGUMENT` selects. It is imported on first use."""

    loader: str  # module:function under weatherbench.methods
    summary: str
    argument: str = ""  # the placeholder of a required argument
    takes_device: bool = False  # whether the loader also takes `device` and `require_device`


PREPROCESSORS = {
    "stretch": LoaderEntry("preprocessors.classical:load_stretch", "Contrast stretch between two percentiles"),
    "clahe": LoaderEntry("preprocessors.classical:load_clahe", "Local histogram equalization of lightness"),
    "dark-channel": LoaderEntry("preprocessors.classical:load_dark_channel", "Dehazing by the dark channel prior"),
    "griddehazenet": LoaderEntry(
        "preprocessors.published:load_griddehazenet", "Dehazing; FILE can be outdoor or indoor", "FILE"
    ),
    "msbdn": LoaderEntry("preprocessors.published:load_msbdn", "Dehazing by MSBDN-DFF", "FILE"),
    "prenet": LoaderEntry(
        "preprocessors.published:load_prenet", "Deraining; FILE can be rain100h, rain100l or rain1400", "FILE"
    ),
    "sci": LoaderEntry(
        "preprocessors.published:load_sci", "Low-light enhancement; FILE can be easy, medium or difficult", "FILE"
    ),
    "zero-dce-plus": LoaderEntry(
        "preprocessors.published:load_zero_dce_plus", "Low-light enhancement by Zero-DCE++; FILE can be sice", "FILE"
    ),
    "onnx": LoaderEntry(
        "preprocessors.onnx:load_onnx_preprocessor", "An image-to-image ONNX model", "FILE", takes_device=True
    ),
    "folder": LoaderEntry(
        "preprocessors.directory:load_restored_directory", "Images restored elsewhere, as DIR/<condition>/<id>.*", "DIR"
    ),
}

DETECTORS = {
    "ultralytics": LoaderEntry(
        "detectors.ultralytics:load_ultralytics_detector", "An Ultralytics YOLO or RT-DETR checkpoint", "FILE.pt"
    ),
    "hf": LoaderEntry(
        "detectors.huggingface:load_huggingface_detector",
        "A Transformers detector, from the Hugging Face Hub or a directory",
        "REPO_ID",
    ),
    "torchvision": LoaderEntry(
        "detectors.torchvision:load_torchvision_detector", "A torchvision detector with its COCO weights", "NAME"
    ),
    "onnx": LoaderEntry(
        "detectors.onnx:load_onnx_detector",
        "An ONNX model with Ultralytics, YOLOv5, YOLOX or boxes-scores-labels outputs",
        "FILE",
        takes_device=True,
    ),
}

"""Time the published restorers and an ONNX detector's adapter, as ratios to the bare ONNX Runtime session.

    python -m benchmarks.published_restorers MODEL.onnx IMAGE

The model must have a fixed input size. The restorers have random weights, and run at the detector's size for IMAGE.
"""

import argparse
from functools import partial

import numpy as np
import torch
from PIL import Image

from benchmarks.measurement import format_duration, measure_seconds, print_table
from weatherbench import load_method
from weatherbench.memory import keep_freed_memory
from weatherbench.methods.preprocessors.classical import stretch_contrast
from weatherbench.methods.preprocessors.griddehazenet import GridDehazeNet
from weatherbench.methods.preprocessors.msbdn import Msbdn
from weatherbench.methods.preprocessors.prenet import PReNet
from weatherbench.methods.preprocessors.sci import Sci
from weatherbench.methods.preprocessors.zero_dce_plus import ZeroDcePlus
from weatherbench.ops.resize import get_image_size


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    arguments = parser.parse_args()
    keep_freed_memory()
    method = load_method(detector=f"onnx:{arguments.model}", device="cpu")
    image = np.array(Image.open(arguments.image).convert("RGB"))
    size = get_image_size(image)
    batch = method.upload_batch([method.resize_input(image, size)])
    model = method.batch_detector.model
    session_input = {model.input.name: np.zeros((model.batch_size, 3, *model.size[::-1]), np.float32)}
    session_seconds = measure_seconds(partial(model.session.run, None, session_input))
    steps = {
        "The detector, with padding, decoding and NMS": partial(method.detect, batch, size),
        f"stretch at {size.width} × {size.height}": partial(stretch_contrast, image),
    }
    for network_class in (Sci, ZeroDcePlus, GridDehazeNet, Msbdn, PReNet):
        label = f"{network_class.__name__} at {batch.shape[3]} × {batch.shape[2]}"
        steps[label] = partial(network_class().eval(), batch)
    durations = {"The bare session": session_seconds} | {label: measure_seconds(step) for label, step in steps.items()}
    print_table(
        ["Step", "Time", "Multiple of the bare session"],
        ([label, format_duration(seconds), f"{seconds / session_seconds:.2f}"] for label, seconds in durations.items()),
    )


if __name__ == "__main__":
    main()

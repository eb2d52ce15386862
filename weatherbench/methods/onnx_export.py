"""Writes a trained preprocessor as an ONNX model."""

import copy
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from weatherbench.errors import UserError, import_extra
from weatherbench.methods.plugin_networks import attach_network_code
from weatherbench.methods.weights import open_weights
from weatherbench.ops.image_io import MAX_IMAGE_EDGE
from weatherbench.structures.images import Size
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.progress import logger

MAX_ABSOLUTE_ERROR = 1e-3  # of the range from 0 to 1: a quarter of a gray level


def export_onnx(weights: str | Path, frame: tuple[int, int], out: str | Path) -> Path:
    """Export a trained preprocessor as an ONNX model that maps 1 × 3 × H × W RGB floats to the same shape.

    The file is written only if ONNX Runtime's output matches torch's. Returns its path.

    Args:
        weights: A checkpoint file, or a spec that `open_weights` accepts.
        frame: The frames' width and height in pixels. H and W are the network's size for them without a detector.
        out: The output file, which must not exist.
    """
    if not all(1 <= length <= MAX_IMAGE_EDGE for length in frame):
        raise UserError(f"The width and height of frame must be from 1 to {MAX_IMAGE_EDGE:,} pixels, got {frame}.")
    _check_path_is_unused(out := Path(out))
    if not (preprocessor := open_weights(str(weights), None).preprocessor):
        raise UserError(f"{weights} holds no preprocessor.")
    preprocessor = attach_network_code(preprocessor)
    onnxruntime = import_extra("onnxruntime", "onnx")
    import_extra("onnxscript", "onnx")
    width, height = preprocessor.module.working_size(Size(*frame))
    noise = torch.rand(3, 1, 3, height, width, generator=torch.Generator().manual_seed(0))
    example_input, *test_inputs = noise[0], noise[1] ** 3, 0.7 + 0.2 * noise[2]

    model = _convert_to_onnx(preprocessor.module, example_input, preprocessor.metadata.name)
    model.metadata_props.add(key="license", value="; ".join(preprocessor.metadata.origin.licences))
    session = onnxruntime.InferenceSession(content := model.SerializeToString(), providers=["CPUExecutionProvider"])
    with torch.inference_mode():
        max_error = max(
            abs(session.run(None, {"images": images.numpy()})[0] - preprocessor.module(images).numpy()).max()
            for images in test_inputs
        )
    if not max_error <= MAX_ABSOLUTE_ERROR:
        raise UserError(
            f"{preprocessor.metadata.name} was not exported: in ONNX its output differs by up to {max_error:.2g}."
        )
    _check_path_is_unused(out)  # again: the conversion can take a minute
    write_atomic(out, content)
    logger.info(
        "It takes 1 × 3 × %d × %d RGB floats, and differs from torch by at most %.1g.", height, width, max_error
    )
    return out


def _check_path_is_unused(output_path: Path) -> None:
    if os.path.lexists(output_path):
        raise UserError(f"{output_path} already exists. Choose another name.")


def _convert_to_onnx(network: nn.Module, example_input: Tensor, name: str) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                copy.deepcopy(network),
                (example_input,),
                input_names=["images"],
                output_names=["restored"],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"{name} has operations that torch cannot convert to ONNX. clearview, wunet-fast and wunet can be exported."
        ) from error
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the user's directories in them
    return model

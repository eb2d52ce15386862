"""A preprocessor that runs an image-to-image ONNX model."""

import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.errors import UserError
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.detectors.postprocessing import get_padded_size
from weatherbench.methods.onnx_model import OnnxModel
from weatherbench.structures.images import Size

SIZE_DIVISOR = 32  # most restorers downsample several times, and fail on sizes that are not multiples of this


class OnnxPreprocessor(BatchPreprocessor):
    """Runs `model` on one padded image at a time, and crops the padding from its output."""

    def __init__(self, model: OnnxModel) -> None:
        super().__init__()
        self.model = model

    def working_size(self, size: Size) -> Size:
        return self.model.size or size

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded_size = self.model.size or get_padded_size(images, SIZE_DIVISOR)
        padded = functional.pad(
            images, (0, padded_size.width - width, 0, padded_size.height - height), mode="replicate"
        )
        output = torch.cat([self.model.run(image)[0][:1] for image in padded.cpu().numpy()]).to(images.device)
        if output.ndim != 4 or output.shape[1] != 3 or not output.is_floating_point():
            raise UserError(f"{self.model.path} must output N × 3 × H × W floats, not {tuple(output.shape)}.")
        # The model may rescale the image, and the padding with it.
        output_height = output.shape[2] * height // padded_size.height
        output_width = output.shape[3] * width // padded_size.width
        return output[..., :output_height, :output_width]


def load_onnx_preprocessor(argument: str, device: torch.device, require_device: bool) -> LoadedComponent:
    """Load an ONNX model as a preprocessor.

    Args:
        argument: The path of the ONNX file.
        device: The device to run it on.
        require_device: Whether to raise, and not fall back to the CPU, if ONNX Runtime cannot use `device`.
    """
    model = OnnxModel(argument, device, require_device)
    return model.wrap_component(OnnxPreprocessor(model))

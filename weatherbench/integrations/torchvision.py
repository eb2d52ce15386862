"""Weather as a transform of `torchvision.transforms.v2`."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from weatherbench.errors import UserError
from weatherbench.integrations.sampler import (
    DEFAULT_EFFECTS,
    DEFAULT_SEVERITY,
    WeatherParameters,
    WeatherSampler,
    render_weather,
)

__all__ = ["RandomWeather"]


class RandomWeather(v2.Transform):
    """Render a random weather effect on images, and pass boxes, masks and labels through.

    An image is a PIL image or a tensor of shape (..., channels, height, width): RGB or grayscale, uint8 or floats in
    [0, 1]. Each image of a batch gets its own weather, and the frames of a `tv_tensors.Video` share theirs. All
    randomness comes from torch's global generator.

    Args:
        effects: The names or specs of the effects. Each image gets one of them.
        severity: A number or a (min, max) range, relative to each effect's strong level: 0 is clear and 1 is strong.
        p: The probability that an image gets weather.
    """

    def __init__(
        self,
        effects: str | Sequence[str] = DEFAULT_EFFECTS,
        severity: float | Sequence[float] = DEFAULT_SEVERITY,
        p: float = 1.0,
    ) -> None:
        super().__init__()
        self._sampler = WeatherSampler(effects, severity, p)
        self.p = p

    def extra_repr(self) -> str:
        return f"effects={self._sampler.effects}, severity={self._sampler.severity_range}, p={self.p}"

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"seed": int(torch.randint(2**62, (), device="cpu"))}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        rng = np.random.default_rng(params["seed"])
        if isinstance(inpt, PIL.Image.Image):
            return self._transform_pil_image(inpt, rng)
        if isinstance(inpt, tv_tensors.Image | tv_tensors.Video):
            frame_count = inpt.shape[-4] if isinstance(inpt, tv_tensors.Video) else 1
            output = self._transform_tensor(inpt.as_subclass(torch.Tensor), frame_count, rng)
            return tv_tensors.wrap(output, like=inpt)
        if isinstance(inpt, tv_tensors.TVTensor):
            return inpt
        return self._transform_tensor(inpt, 1, rng)

    def _sample_parameters(self, rng: np.random.Generator) -> WeatherParameters | None:
        """Return the weather of one image, or None with probability 1 - p."""
        return self._sampler.sample_parameters(rng) if rng.random() < self.p else None

    def _transform_pil_image(self, image: PIL.Image.Image, rng: np.random.Generator) -> PIL.Image.Image:
        if image.mode not in ("RGB", "L"):
            raise UserError(f'RandomWeather needs a PIL image in mode RGB or L, got {image.mode}. Use convert("RGB").')
        parameters = self._sample_parameters(rng)
        return PIL.Image.fromarray(render_weather(np.asarray(image), parameters)) if parameters else image

    def _transform_tensor(self, images: torch.Tensor, frame_count: int, rng: np.random.Generator) -> torch.Tensor:
        """Transform `images`, of which each `frame_count` consecutive ones share their weather."""
        if images.ndim < 3 or images.shape[-3] not in (1, 3):
            raise UserError(
                f"RandomWeather needs a tensor of shape (..., 1 or 3, height, width), got {tuple(images.shape)}."
            )
        if not images.numel():
            return images
        outputs = []
        for frames in images.reshape(-1, frame_count, *images.shape[-3:]):
            parameters = self._sample_parameters(rng)
            outputs += [_render_on_tensor(frame, parameters) if parameters else frame for frame in frames]
        return outputs[0] if images.ndim == 3 else torch.stack(outputs).reshape(images.shape)


def _render_on_tensor(image: torch.Tensor, parameters: WeatherParameters) -> torch.Tensor:
    """Render on `image`, of shape (channels, height, width). The result is channels-last, like a decoded image."""
    planes = (image.float() if image.is_floating_point() else image).numpy(force=True)
    pixels = planes.transpose(1, 2, 0)
    if planes.dtype in (np.uint8, np.float32) and not pixels.flags.c_contiguous:
        pixels = cv2.merge(list(planes)).reshape(pixels.shape)  # several times as fast as NumPy's copy
    return torch.from_numpy(render_weather(pixels, parameters)).permute(2, 0, 1).to(image)

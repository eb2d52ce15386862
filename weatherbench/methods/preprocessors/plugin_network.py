"""Adapts a user's `nn.Module` to training and evaluation as a preprocessor network."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.errors import UserError
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.structures.images import Size
from weatherbench.utils.plugins import plugin_modules, wrap_external_errors

# For each size multiple that is detected, an edge length that is an odd multiple of it.
PROBE_LENGTHS = {1: 65, 2: 66, 4: 68, 8: 72, 16: 80, 32: 96, 64: 192, 128: 384}


class PluginNetwork(BatchPreprocessor):
    """Runs `module`, called `name` in errors, on images of any size. `directory` holds the modules that it imports.

    docs/your-network.md lists the optional attributes of `module`.
    """

    def __init__(self, module: nn.Module, name: str, directory: Path | None) -> None:
        super().__init__()
        self.module, self.name, self.directory = module, name, directory
        self.output_index = getattr(module, "output_index", None)
        get_working_size = getattr(type(module), "working_size", BatchPreprocessor.working_size)
        self.has_own_size = get_working_size is not BatchPreprocessor.working_size
        self.follows_detector_size = not self.has_own_size or getattr(module, "follows_detector_size", False)
        detected_multiple = self._detect_size_multiple()  # also initializes lazy layers
        self.size_multiple: int = getattr(module, "size_multiple", 1 if self.has_own_size else detected_multiple)
        if not isinstance(self.size_multiple, int) or self.size_multiple < 1:
            raise UserError(f"size_multiple of {name} must be a positive integer, got {self.size_multiple!r}.")

    def working_size(self, size: Size) -> Size:
        if not self.has_own_size:
            return super().working_size(size)
        with self._enter_module():
            return Size(*self.module.working_size(size))  # type: ignore[operator]

    def forward(self, images: Tensor, regions: Tensor | None = None) -> Tensor:
        """Return the module's output for `images`. With `regions`, as for `apply_inside`, it never sees the padding."""
        if regions is None:
            return self._restore_images(images)
        # One call for the whole batch, as batch norm requires: each image's edges extend to the bounds of all regions.
        (left, top, _, _), (_, _, right, bottom) = torch.stack(regions.aminmax(dim=0)).tolist()
        rows = torch.arange(top, bottom, device=images.device).clamp(regions[:, 1:2], regions[:, 3:4] - 1)
        columns = torch.arange(left, right, device=images.device).clamp(regions[:, 0:1], regions[:, 2:3] - 1)
        crops = images.take_along_dim(rows[:, None, :, None], 2).take_along_dim(columns[:, None, None, :], 3)
        return functional.pad(
            self._restore_images(crops), (left, images.shape[3] - right, top, images.shape[2] - bottom)
        )

    def compute_own_losses(self, degraded: Tensor, clear: Tensor) -> dict[str, Tensor]:
        """Return the named terms of the module's `compute_loss` for `degraded` and `clear`, B × 3 × H × W in [0, 1]."""
        with self._enter_module():
            loss = self.module.compute_loss(self._pad_images(degraded), self._pad_images(clear))  # type: ignore[operator]
        terms = dict(loss) if isinstance(loss, Mapping) else {"restoration": loss}
        if not terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise UserError(
                f"compute_loss of {self.name} must return a scalar tensor or a dict of them, got {_describe(loss)}."
            )
        return {str(name): term.float().reshape(()) for name, term in terms.items()}

    def _restore_images(self, images: Tensor) -> Tensor:
        padded = self._pad_images(images)
        with self._enter_module():
            output = self.module(padded)
        restored = self._select_output(output, padded.shape)
        return restored[..., : images.shape[2], : images.shape[3]].float()

    def _pad_images(self, images: Tensor) -> Tensor:
        """Return a contiguous copy, which the module may modify or `view`, padded at the right and the bottom."""
        height, width = images.shape[2:]
        padding = (0, -width % self.size_multiple, 0, -height % self.size_multiple)
        if any(padding):
            return functional.pad(images, padding, "replicate").contiguous()
        return images.clone(memory_format=torch.contiguous_format)

    def _select_output(self, output: Any, shape: torch.Size) -> Tensor:
        """Return the image batch in `output`: the item `output_index`, or else the only tensor of `shape`."""
        if self.output_index is not None:
            with wrap_external_errors(f"Selecting output_index {self.output_index!r} of {self.name}"):
                output = output[self.output_index]
        images = [tensor for tensor in _iterate_tensors(output) if tensor.shape == shape and tensor.is_floating_point()]
        if len(images) > 1:
            raise UserError(
                f"{self.name} returned {len(images)} tensors of its input's shape: {_describe(output)}. Set the "
                "attribute `output_index` on the module to the index or key of the restored image."
            )
        if not images:
            raise UserError(
                f"{self.name} must return floats of its input's shape {tuple(shape)}, got {_describe(output)}. "
                "If height and width must be multiples of N, set the attribute `size_multiple = N` on the module."
            )
        return images[0]

    def _detect_size_multiple(self) -> int:
        """Return the lowest multiple at which the module preserves its input's size, or 1 if there is none."""
        plugin_modules.activate_directory(self.directory)
        with wrap_external_errors(self.name), torch.no_grad():
            self.module.eval()
            for multiple, length in PROBE_LENGTHS.items():
                images = torch.linspace(0, 1, 3 * length**2).view(1, 3, length, length)
                with suppress(Exception):  # a real batch reports an error that no size avoids
                    output = self.module(images)
                    output = output if self.output_index is None else output[self.output_index]
                    if any(tensor.shape == images.shape for tensor in _iterate_tensors(output)):
                        return multiple
        return 1

    @contextmanager
    def _enter_module(self) -> Iterator[None]:
        plugin_modules.activate_directory(self.directory)
        with wrap_external_errors(self.name):
            yield


class StoredNetwork(BatchPreprocessor):
    """The weights of a user's network as a checkpoint holds them, without the code that runs them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.tensors = dict(tensors)

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return self.tensors


def _iterate_tensors(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _iterate_tensors(item)


def _describe(output: Any) -> str:
    if isinstance(output, Tensor):
        return f"{str(output.dtype).removeprefix('torch.')} {tuple(output.shape)}"
    if isinstance(output, Mapping):
        return "{" + ", ".join(f"{key!r}: {_describe(item)}" for key, item in output.items()) + "}"
    if isinstance(output, list | tuple):
        return "[" + ", ".join(map(_describe, output)) + "]"
    return type(output).__name__

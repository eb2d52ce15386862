"""Copies between the host and a device. On CUDA, neither direction waits for the device's earlier work."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor


def upload_images(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Return `images`, H × W × 3 of one shape and dtype, as B × H × W × 3 of uint8 or float32 on `device`."""
    is_cuda = device.type == "cuda"
    dtype = torch.uint8 if images[0].dtype == np.uint8 else torch.float32
    # A new buffer for each call: torch's allocator reuses pinned memory only after its copy has ended.
    buffer = torch.empty((len(images), *images[0].shape), dtype=dtype, pin_memory=is_cuda)
    np.stack(images, out=buffer.numpy())
    return buffer.to(device, non_blocking=is_cuda)


class PendingDownload:
    """Starts one copy to the host of `tensors`, which are float32 and on one device. Any thread may wait for it."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self._buffer = torch.empty(0)
        self._event: torch.cuda.Event | None = None
        if not tensors:
            return
        packed = torch.cat([tensor.flatten() for tensor in tensors.values()])
        self._buffer = packed.to("cpu", non_blocking=packed.is_cuda)
        if packed.is_cuda:
            self._event = torch.cuda.Event(blocking=True)  # the waiting thread sleeps, which frees its core
            self._event.record(torch.cuda.current_stream(packed.device))

    def wait_for_tensors(self) -> dict[str, Tensor]:
        """Wait until the copy has ended, but not for later work of the device, and return the tensors by name."""
        if self._event is not None:
            self._event.synchronize()
        chunks = self._buffer.split([shape.numel() for shape in self._shapes.values()])
        return {name: chunk.view(shape) for (name, shape), chunk in zip(self._shapes.items(), chunks, strict=True)}

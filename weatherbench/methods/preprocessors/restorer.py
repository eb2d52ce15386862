"""The base class of the large restorers that run with their authors' weights."""

import torch
from torch import Tensor

from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.torch_utils import devices


class LargeRestorer(BatchPreprocessor):
    """A network with wide full-size feature maps. On a CPU those of a batch exceed the cache, so images run singly."""

    follows_detector_size = True

    def restore_images(self, images: Tensor) -> Tensor:
        """Return the network's output for `images`, B × 3 × H × W, unclamped and on a scale of 0 to 1."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        chunks = images.split(1) if devices.uses_cpu_kernels(images) else [images]
        return torch.cat([self.restore_images(chunk) for chunk in chunks]).clamp_(0, 1)

"""Execution of a compiled kernel over the planes of a batch on the CPU. A plane is one channel of one image."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FloatArray = NDArray[np.floating]

MIN_PIXELS_PER_THREAD = 1 << 18  # with fewer, starting a thread costs more time than it saves

# Unlike in `weatherbench.utils.jit`, sums may be reordered, or they could not use vector instructions.
# The rest of fast-math stays off, since NaN must propagate.
compile_vectorized = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


def can_use_cpu_kernels(images: Tensor) -> bool:
    """Return whether `images` are on the CPU and torch is neither tracing nor exporting, which cannot record numba.

    Call it as `planes.can_use_cpu_kernels`: tests patch that attribute to run the torch implementations on the CPU.
    """
    return images.device.type == "cpu" and not torch.jit.is_tracing() and not torch.compiler.is_compiling()


def map_planes(kernel: Callable[..., None], *tensors: Tensor) -> None:
    """Call `kernel` once per plane, with a NumPy view of that plane in each of `tensors`.

    One thread processes a whole plane, so the result depends on neither the batch nor the thread count. The threads
    are Python's, because numba's may abort the process on concurrent calls or after a fork.

    Args:
        kernel: Takes one array for each tensor. The tensors that it writes to must be contiguous.
        tensors: Each is B × C × …. The first is the image batch, whose size determines the thread count.
    """
    plane_arrays = [tensor.detach().contiguous().flatten(0, 1).numpy() for tensor in tensors]
    planes = list(zip(*plane_arrays, strict=True))
    thread_count = max(min(torch.get_num_threads(), len(planes), tensors[0].numel() // MIN_PIXELS_PER_THREAD), 1)
    pending_planes = iter(planes)  # shared, so that a preempted thread does not delay the remaining planes

    def process_planes() -> None:
        with np.errstate(all="ignore"):  # as in torch, overflow shows in the result; loss scaling causes it
            for arrays in pending_planes:
                kernel(*arrays)

    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(process_planes) for _ in range(thread_count - 1)]
        process_planes()
        for future in futures:
            future.result()

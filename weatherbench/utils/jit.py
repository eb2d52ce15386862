"""Compiles the kernels whose results must be the same on every machine."""

from collections.abc import Callable
from typing import cast

from numba import njit


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` with numba, cached on disk and without the GIL.

    Without fast-math, every processor gives the same bits.
    """
    return cast(Callable[P, R], njit(cache=True, nogil=True, error_model="numpy")(function))

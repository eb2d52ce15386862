"""Recognizes allocation failures, for which the libraries share no exception type. Importing this needs no torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from weatherbench.errors import UserError

_ALLOCATION_FAILURE = re.compile(
    "out of memory"  # CUDA and MPS
    "|invalid buffer size"  # MPS, for one tensor above its limit
    "|can't allocate memory|not enough memory"  # torch's CPU allocator, on POSIX and on Windows
    "|alloc_failed|bad_alloc"  # cuBLAS, cuDNN and C++
    "|failed to allocate",  # ONNX Runtime and OpenCV
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure on any device, or a `UserError` that was raised from one."""
    if isinstance(error, UserError):
        return error.__cause__ is not None and is_out_of_memory(error.__cause__)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return _ALLOCATION_FAILURE.search(str(error)) is not None


@contextmanager
def report_out_of_memory(activity: str, remedy: str) -> Iterator[None]:
    """Turn an allocation failure into a `UserError`. Other exceptions propagate unchanged.

    Args:
        activity: What the block does, to complete "There is too little memory for ...".
        remedy: A sentence that tells the user what to change.
    """
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        cause: BaseException = error
        while isinstance(cause, UserError) and cause.__cause__:
            cause = cause.__cause__
        detail = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise UserError(f"There is too little memory for {activity} (out of memory: {detail}). {remedy}") from error

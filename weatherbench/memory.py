"""Settings that trade a little memory for speed. They change the whole process, so only the command line sets them."""

import atexit
import ctypes
import gc
import os
import sys

# mallopt's options, from glibc's malloc.h, and their values in bytes.
_MALLOPT_OPTIONS = {"trim threshold": (-1, 256 << 20), "top pad": (-2, 64 << 20), "mmap threshold": (-3, 32 << 20)}


def keep_freed_memory() -> None:
    """Make glibc retain freed blocks. By default it returns large ones, so each new image causes page faults."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        for option, value in _MALLOPT_OPTIONS.values():
            libc.mallopt(option, value)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's still larger blocks fault in 2 MB at a time


def disable_blas_spinning() -> None:
    """Make idle OpenBLAS threads sleep instead of occupying a core. It has no effect once NumPy is imported."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the minimum, as a power of two in cycles


def raise_gc_thresholds() -> None:
    """Raise the garbage collector's thresholds, since importing torch creates millions of long-lived objects."""
    gc.set_threshold(50_000, 20, 20)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would list each of its uncollected objects as a leak
        gc.freeze()

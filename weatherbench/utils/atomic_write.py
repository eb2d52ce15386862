"""Atomic file writes."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.utils.paths import PARTIAL_SUFFIX


def write_atomic(path: Path, data: bytes | str | Iterator[bytes]) -> None:
    """Write `data`, or its chunks, to `path`. If the process is killed, `path` has its old content or all the new."""
    data = data.encode() if isinstance(data, str) else data
    temporary_path = path.with_name(f".{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    try:
        if not (directory := path.parent).is_dir():
            directory.mkdir(parents=True, exist_ok=True)
        if isinstance(data, Iterator):
            with temporary_path.open("wb") as file:
                file.writelines(data)
        else:
            temporary_path.write_bytes(data)
        temporary_path.replace(path)
    except OSError as error:
        if temporary_path.exists():
            temporary_path.unlink()
        raise build_write_error(path, error) from error


def build_write_error(path: Path, error: OSError) -> UserError:
    """Return the error for a write to `path` that failed with `error`."""
    return UserError(f"Cannot write {path}: {error.strerror}. Fix that and run the same command again.")

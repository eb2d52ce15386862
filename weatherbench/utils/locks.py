"""Inter-process locks on directories."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import build_write_error
from weatherbench.utils.paths import LOCK_FILE


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = False) -> Iterator[None]:
    """Create `directory` and lock it against other weatherbench processes.

    If another process holds the lock, wait for it when `blocking` is true, and raise `UserError` otherwise.
    """
    lock = FileLock(directory / LOCK_FILE)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=blocking)
    except Timeout as error:
        raise UserError(f"Another weatherbench process is writing to {directory}. Wait, or choose another.") from error
    except OSError as error:
        raise build_write_error(directory, error) from error
    try:
        yield
    finally:
        lock.release()

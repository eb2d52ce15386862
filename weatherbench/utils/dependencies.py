"""Tracks the modules and data files that plug-ins read, so that resumed work never mixes two versions of them."""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any

MAX_HASHED_BYTES = 64 << 20  # a larger file is identified by its size and modification time
_VIRTUAL_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
_LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}"
    for directory in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)

_in_external_code = ContextVar("in_external_code", default=False)
_is_hashing = ContextVar("is_hashing", default=False)  # keeps the audit hook from recursing
_is_loading_source = ContextVar("is_loading_source", default=False)
_shared_paths: set[str] = set()  # read outside `mark_hashed_sources`, so any plug-in may use their content
_hashes_when_read: dict[str, str] = {}  # by absolute path, at the last read in this process
_changed_paths: list[str] = []  # a path for each insertion into, or update of, `_hashes_when_read` or `_shared_paths`


class DependencyTracker:
    """Reports this process's dependencies incrementally, for storage in a journal.

    Without `include_hashed_sources`, it omits the files that were only read inside `mark_hashed_sources`. That suits a
    result whose key has the hash of each of its own plug-ins: an edit to another plug-in's file then keeps it valid.
    """

    def __init__(self, include_hashed_sources: bool = True) -> None:
        self._include_hashed_sources = include_hashed_sources
        self._reported_count = 0

    def pop_changed_versions(self) -> dict[str, str]:
        """Return the version, by path, of each file first read, or read with new content, since the last call."""
        paths = _changed_paths[self._reported_count :]
        self._reported_count += len(paths)
        return {path: _get_version(path) for path in paths if self._include_hashed_sources or path in _shared_paths}


def find_changed_dependency(versions: Mapping[str, str]) -> str | None:
    """Return the first path in `versions`, from `pop_changed_versions`, whose version has changed, or None."""
    return next((path for path, version in versions.items() if _get_version(path) != version), None)


def start_tracking() -> None:
    """Track dependencies from now on. Call it before a plug-in is imported.

    The user's modules that are already imported count too, since the plug-in can import them without opening a file.
    """
    _install_audit_hook()
    for name, module in sys.modules.copy().items():
        path = getattr(module, "__dict__", {}).get("__file__")
        is_user_module = isinstance(path, str) and not path.startswith(_LIBRARY_DIRECTORIES)
        if is_user_module and name not in ("__main__", "__mp_main__") and path not in _hashes_when_read:
            _record_read(str(path))


def track_reads() -> AbstractContextManager[None]:
    """Count each file that this thread opens for reading inside the block as a dependency."""
    return _set_flag(_in_external_code)


def mark_hashed_sources() -> AbstractContextManager[None]:
    """Mark the block's reads as those of a plug-in's source, which enters its hash and reaches no other plug-in."""
    return _set_flag(_is_loading_source)


@contextmanager
def _set_flag(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY or _is_hashing.get():
        return
    path = os.fsdecode(arguments[0])
    if path.endswith(".pyc"):
        with suppress(ValueError):  # bytecode without a source file is tracked itself
            path = source_from_cache(path)
    # A thread that a plug-in starts is outside `track_reads`, but can import the user's modules.
    is_user_module = path.endswith(".py") and not path.startswith(_LIBRARY_DIRECTORIES)
    is_read = _in_external_code.get() and not arguments[2] & (os.O_TRUNC | os.O_EXCL)
    if (is_user_module or is_read) and not path.startswith(_VIRTUAL_DIRECTORIES):
        _record_read(str(Path(path).absolute()))


def _record_read(path: str) -> None:
    file_hash = _hash_file(path)
    if is_newly_shared := not (_is_loading_source.get() or path in _shared_paths):
        _shared_paths.add(path)
    if is_newly_shared or _hashes_when_read.get(path) != file_hash:
        _hashes_when_read[path] = file_hash
        _changed_paths.append(path)


def _get_version(path: str) -> str:
    """A process can hold content older than the file's, so both are part of the version."""
    current_hash = _hash_file(path)
    hash_when_read = _hashes_when_read.get(path, current_hash)
    return current_hash if hash_when_read == current_hash else f"{hash_when_read} then {current_hash}"


def _hash_file(path: str) -> str:
    try:
        status = Path(path).stat()
        if not S_ISREG(status.st_mode):
            return "not a regular file"
        if status.st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return _hash_content(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        return "unreadable"


@lru_cache(1 << 16)
def _hash_content(path: str, *cache_key: int) -> str:
    with _set_flag(_is_hashing), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]

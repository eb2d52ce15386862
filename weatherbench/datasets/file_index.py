"""A persistent index of what was parsed from each label file and image, so that unchanged files are not read again.

Only functions of a single file's content are indexed. Directory listings, split selection, options and validation
across files are evaluated at every open, and errors are never stored.
"""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import PIL

from weatherbench.datasets.file_signatures import FileSignature, find_reliable_devices, read_signature
from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.paths import get_home_directory

INDEX_DIRECTORY_NAME = "file-index"
MAX_INDEX_BYTES = 512 << 20  # of all index files together
MAX_INDEX_FILE_COUNT = 256
_CHECKSUM_BYTES = 32
_READER_PACKAGES = ("datasets", "ops", "structures", "utils")

type _Rows[T] = dict[bytes, tuple[FileSignature, T]]  # by encoded path


def hash_reader_code(package_directory: Path) -> str:
    """Return a hash of the code in `package_directory` that parses files, and of the versions that it runs on."""
    paths = sorted(path for name in _READER_PACKAGES for path in (package_directory / name).rglob("[!.]*.py"))
    return hash_json([hash_bytes(path.read_bytes()) for path in paths], sys.version, PIL.__version__)


_CODE_HASH = hash_reader_code(Path(__file__).parents[1])  # at import: the files may be upgraded while a process runs


def read_indexed_files[T](
    read_file: Callable[..., T],
    paths: Sequence[Path],
    *arguments: int | str,
    map_function: Callable[[Callable[[Path], T], list[Path]], Iterable[T]] = map,
) -> list[T]:
    """Return `read_file(path, *arguments)` for each of `paths`, from the index if the file is unchanged.

    Args:
        read_file: A module-level function of this package that depends only on its arguments and on the file's content,
            and logs nothing. Its return annotation is the schema with which msgspec decodes the stored results.
        paths: The files to read. The directory of the first one selects the index file.
        *arguments: Further arguments of `read_file`. Each combination has its own index file.
        map_function: Applies a function to the paths that must be read, in order.
    """
    if not paths:
        return []
    index_path = _get_index_path(read_file, paths[0].absolute().parent, arguments)
    rows: _Rows[T] = _load_rows(index_path, read_file.__annotations__["return"])
    devices, time_ns = find_reliable_devices(), time.time_ns()
    keys = [os.fsencode(path) for path in paths]

    results: dict[bytes, T] = {}
    unindexed_files: list[tuple[Path, bytes, FileSignature | None]] = []
    for path, key in zip(paths, keys, strict=True):
        signature, row = read_signature(key, devices, time_ns), rows.get(key)
        if row and row[0] == signature:
            results[key] = row[1]
        else:
            unindexed_files.append((path, key, signature))

    new_rows: _Rows[T] = {}
    new_results = map_function(lambda path: read_file(path, *arguments), [path for path, _, _ in unindexed_files])
    for (_, key, signature), result in zip(unindexed_files, new_results, strict=True):
        results[key] = result
        if signature:
            new_rows[key] = signature, result
    if new_rows:
        # This drops the rows of deleted files, and of files that were changed or replaced while they were read.
        rows = {key: row for key, row in (rows | new_rows).items() if read_signature(key, devices, time_ns) == row[0]}
        _save_rows(index_path, rows)
    return [results[key] for key in keys]


def clear_index() -> None:
    """Delete every index file that can be deleted."""
    shutil.rmtree(get_home_directory() / INDEX_DIRECTORY_NAME, ignore_errors=True)


def _get_index_path(read_file: Callable[..., object], directory: Path, arguments: Sequence[int | str]) -> Path:
    name = hash_json(_CODE_HASH, read_file.__module__, read_file.__qualname__, os.fsencode(directory), arguments)
    return get_home_directory() / INDEX_DIRECTORY_NAME / f"{name[:32]}.msgpack"


def _compute_checksum(index_path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(index_path.name.encode() + payload).digest()


def _load_rows(index_path: Path, result_type: Any) -> _Rows[Any]:
    """Return the rows in `index_path`, or none if it is absent, unreadable or corrupt."""
    try:
        data = index_path.read_bytes()
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _compute_checksum(index_path, payload):
            return {}
        rows = msgspec.msgpack.decode(payload, type=dict[bytes, tuple[FileSignature, result_type]])
    except (OSError, msgspec.DecodeError):
        return {}
    with suppress(OSError):
        os.utime(index_path)  # the time of last use, for eviction
    return rows


def _save_rows[T](index_path: Path, rows: _Rows[T]) -> None:
    """Write `rows` to `index_path` if possible. Of concurrent writers the last wins, which only loses valid rows."""
    # MessagePack has no integers beyond 64 bits, and no strings for paths that are not UTF-8.
    with suppress(OSError, UserError, OverflowError, UnicodeEncodeError):
        payload = msgspec.msgpack.encode(rows)
        if _CHECKSUM_BYTES + len(payload) <= MAX_INDEX_BYTES:
            write_atomic(index_path, _compute_checksum(index_path, payload) + payload)
            _evict_index_files(index_path.parent)


def _evict_index_files(directory: Path) -> None:
    """Delete the least recently used files in `directory` that exceed `MAX_INDEX_BYTES` or `MAX_INDEX_FILE_COUNT`."""
    statuses = {path: path.stat() for path in directory.iterdir()}
    total_bytes = 0
    for file_count, path in enumerate(sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns), 1):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_INDEX_BYTES or file_count > MAX_INDEX_FILE_COUNT:
            path.unlink(missing_ok=True)

"""Decodes a COCO results file into columns. This module is also the worker process that decodes a part of one.

msgspec builds an object for each detection and holds the GIL. So a file is decoded in small chunks, which bounds the
memory, and a large file by several processes. Keep the imports light: each worker pays for them.
"""

import gc
import os
import pickle
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import count, starmap
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from weatherbench.utils.executors import get_cpu_count
from weatherbench.utils.json_arrays import ByteRange, find_array_items, read_array_items, split_array_items
from weatherbench.utils.serialization import MAX_JSON_BYTES, read_json

CHUNK_BYTES = 128 << 10  # a chunk's objects fit in the processor's cache
MIN_WORKER_BYTES = 24 << 20  # decoding less takes about as long as starting a process
MAX_WORKER_COUNT = 8
_WORKER_CODE = f"from {__name__} import run_worker; run_worker()"


class CocoResult(msgspec.Struct, gc=False, omit_defaults=True):
    """One detection of a results file."""

    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str = ""  # `yolo val` adds it
    category_name: str = ""  # `predict` adds it, with the detector's own `category_id`


class CocoImage(msgspec.Struct):
    """One item of the `images` of a whole COCO file."""

    id: int | str
    file_name: str = ""


class CocoCategory(msgspec.Struct):
    """One item of the `categories` of a whole COCO file."""

    id: int
    name: str


class _CocoFile(msgspec.Struct):
    """A whole COCO file, which is how some tools export detections."""

    annotations: list[CocoResult]
    categories: list[CocoCategory] = []
    images: list[CocoImage] = []


class CategoricalColumn[T](NamedTuple):
    """A column that stores each distinct value once."""

    values: list[T]  # in order of first occurrence
    codes: NDArray[np.int32]  # of each row, into `values`

    def find_first_row(self, code: int) -> int:
        """Return the index of the first row that has `values[code]`."""
        return int(np.argmax(self.codes == code))


class ResultColumns(NamedTuple):
    """The content of a results file, with a row for each detection."""

    image_keys: CategoricalColumn[tuple[int | str, str]]  # pairs of `image_id` and `file_name`
    category_ids: CategoricalColumn[int]
    score: NDArray[np.float64]
    xywh: NDArray[np.float64]
    categories: Sequence[CocoCategory] = ()
    images: Sequence[CocoImage] = ()

    @property
    def has_file_names(self) -> bool:
        """Whether any detection or listed image has a `file_name`."""
        return any(name for _, name in self.image_keys.values) or any(image.file_name for image in self.images)


_active_prefetch: ContextVar[tuple[Path, Callable[[], ResultColumns]] | None] = ContextVar("prefetch", default=None)


def read_results(path: Path) -> ResultColumns:
    """Decode the COCO results file, or whole COCO file, at `path`. Raise `UserError` if it is neither."""
    with prefetch_results(path) as wait_for_results:
        return wait_for_results()


@contextmanager
def prefetch_results(path: Path) -> Iterator[Callable[[], ResultColumns]]:
    """Start to decode `path` in the background if it is large, and yield a function that returns its content.

    Only that function raises the errors of `read_results`. Leaving the context ends the worker processes.
    A nested context for the same `path` shares them, so a caller can start them before it imports the scoring code.
    """
    if (prefetch := _active_prefetch.get()) and prefetch[0] == path:
        yield prefetch[1]
        return
    with ExitStack() as stack:
        items, workers = None, []
        with suppress(OSError):  # `read_json` reports an unreadable file, and workers are optional
            if path.suffix != ".gz" and path.is_file() and CHUNK_BYTES < path.stat().st_size <= MAX_JSON_BYTES:
                with path.open("rb") as file:
                    items = find_array_items(file)
                workers = _start_workers(path, items, stack) if items else []

        def wait_for_results() -> ResultColumns:
            if workers and all(worker.process.wait() == 0 for worker in workers):
                with suppress(Exception):  # unpickling raises nearly anything if a start-up hook wrote to stdout
                    return _concatenate_parts([worker.load_output() for worker in workers])
            if items:
                with suppress(msgspec.DecodeError, UnicodeDecodeError, OSError):
                    return _decode_items(path, items)
            return _decode_whole_file(path)  # its errors have the positions in the whole file

        stack.callback(_active_prefetch.reset, _active_prefetch.set((path, wait_for_results)))
        yield wait_for_results


def _decode_whole_file(path: Path) -> ResultColumns:
    content: list[CocoResult] | _CocoFile = read_json(path, list[CocoResult] | _CocoFile)  # type: ignore[arg-type]
    if isinstance(content, list):
        return _convert_to_columns([content])
    columns = _convert_to_columns([content.annotations])
    return columns._replace(categories=content.categories or columns.categories, images=content.images)


def _decode_items(path: Path, items: ByteRange) -> ResultColumns:
    decoder = msgspec.json.Decoder(list[CocoResult], strict=False)
    with path.open("rb") as file:
        chunks = split_array_items(file, items, CHUNK_BYTES)
        return _convert_to_columns(decoder.decode(read_array_items(file, chunk)) for chunk in chunks)


def _convert_to_columns(chunks: Iterable[list[CocoResult]]) -> ResultColumns:
    image_codes: dict[Any, int] = defaultdict(count().__next__)
    category_codes: dict[Any, int] = defaultdict(count().__next__)
    # A bytearray grows in place, and `struct` converts numbers twice as fast as `np.fromiter`.
    image, category, score, xywh = bytearray(), bytearray(), bytearray(), bytearray()
    category_names: dict[tuple[int, str], None] = {}
    for results in chunks:
        category_names |= {
            (result.category_id, result.category_name): None for result in results if result.category_name
        }
        image += struct.pack(
            f"{len(results)}i", *[image_codes[result.image_id, result.file_name] for result in results]
        )
        category += struct.pack(f"{len(results)}i", *[category_codes[result.category_id] for result in results])
        score += struct.pack(f"{len(results)}d", *[result.score for result in results])
        xywh += b"".join(starmap(struct.Struct("4d").pack, [result.bbox for result in results]))
    return ResultColumns(
        CategoricalColumn(list(image_codes), np.frombuffer(image, np.int32)),
        CategoricalColumn(list(category_codes), np.frombuffer(category, np.int32)),
        np.frombuffer(score),
        np.frombuffer(xywh).reshape(-1, 4),
        list(starmap(CocoCategory, category_names)),
    )


def _concatenate_parts(parts: Sequence[ResultColumns]) -> ResultColumns:
    return ResultColumns(
        _concatenate_categoricals([part.image_keys for part in parts]),
        _concatenate_categoricals([part.category_ids for part in parts]),
        np.concatenate([part.score for part in parts]),
        np.concatenate([part.xywh for part in parts]),
        [category for part in parts for category in part.categories],
    )


def _concatenate_categoricals[T](columns: Sequence[CategoricalColumn[T]]) -> CategoricalColumn[T]:
    codes_by_value: dict[T, int] = defaultdict(count().__next__)
    codes = [np.array([codes_by_value[value] for value in values], np.int32).take(codes) for values, codes in columns]
    return CategoricalColumn(list(codes_by_value), np.concatenate(codes))


class _Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    output_file: IO[bytes]  # unlike a pipe, it lets the worker finish while this process is busy

    def load_output(self) -> ResultColumns:
        self.output_file.seek(0)
        return pickle.load(self.output_file)


def _start_workers(path: Path, items: ByteRange, stack: ExitStack) -> list[_Worker]:
    """Start a process for each part of `items`, or none if `items` is small. Closing `stack` ends them.

    `multiprocessing` would import the caller's main script again, and would fail in a daemonic process.
    """
    byte_count = items.stop - items.start
    worker_count = min(byte_count // MIN_WORKER_BYTES, get_cpu_count(), MAX_WORKER_COUNT)
    if worker_count < 2 or not sys.executable or getattr(sys, "frozen", False):
        return []
    with path.open("rb") as file:
        parts = list(split_array_items(file, items, byte_count // worker_count))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    workers = []
    for part in parts:
        output_file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (`stack` closes it)
        command = [sys.executable, "-P", "-c", _WORKER_CODE, str(path.resolve()), *map(str, part)]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output_file, stderr=subprocess.DEVNULL, env=environment
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        workers.append(_Worker(process, output_file))
    return workers


def run_worker() -> None:
    """Decode the items that `sys.argv` gives as a path, a start and a stop, and write their columns to stdout."""
    gc.disable()
    path, start, stop = sys.argv[1:]
    pickle.dump(_decode_items(Path(path), ByteRange(int(start), int(stop))), sys.stdout.buffer, protocol=5)

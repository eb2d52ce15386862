"""The images of a suite's source, including those outside the suite's own split and selection."""

from collections.abc import Iterable

from weatherbench.datasets.discovery import find_source
from weatherbench.datasets.ids import IdIndex
from weatherbench.datasets.source import SourceEntry
from weatherbench.errors import UserError
from weatherbench.ops.image_io import MAX_FILE_BYTES
from weatherbench.structures.samples import Frame
from weatherbench.suites.manifest import read_manifest
from weatherbench.suites.stored import StoredSuite
from weatherbench.suites.suite import Suite
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.serialization import read_bytes


def list_source_entries(suite: Suite, split: str) -> list[SourceEntry | Frame]:
    """Return the images that the sources of `suite` list for `split`, "train" or "test".

    A stored suite has only the frames in its manifest. A split that is absent or unreadable gives an empty list, since
    an error in a split that a command does not use must not stop it.
    """
    if isinstance(suite, StoredSuite):
        plan = read_manifest(suite.directory).splits.get(split)
        return [frame for frames in plan.frames.values() for frame in frames] if plan else []
    try:
        readers = [find_source(path).splits.get(split) for path in suite.source_paths]
        return [entry for read in readers if read for entry in read()]
    except UserError:
        return []


def index_entries(entries: Iterable[SourceEntry | Frame]) -> IdIndex:
    """Return an index that resolves image references to the ids of `entries`."""
    return IdIndex((entry.id, entry.image if isinstance(entry, SourceEntry) else None) for entry in entries)


def read_image_key(entry: SourceEntry) -> str | None:
    """Return the content hash that `Frame.keys` gives the image of `entry`, or None if the file is absent."""
    if entry.image is None or not entry.image.is_file():
        return None
    return hash_bytes(read_bytes(entry.image, MAX_FILE_BYTES))[:16]

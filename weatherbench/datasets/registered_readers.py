"""The data set readers that installed packages register through entry points."""

from pathlib import Path

from weatherbench.datasets.source import DatasetSource
from weatherbench.errors import UserError
from weatherbench.utils.entry_points import find_entry_points
from weatherbench.utils.plugins import load_entry_point, wrap_external_errors


def open_registered_source(path: Path, split: str | None) -> DatasetSource | None:
    """Return the data set at `path` from the first registered reader, by name, that accepts it, or None."""
    for name, entry in find_entry_points("readers").items():
        open_format = load_entry_point(entry).target
        with wrap_external_errors(f"The reader {name}"):
            source = open_format(path, split)
        if isinstance(source, DatasetSource):
            return source
        if source is not None:
            raise UserError(f"The reader {name} must return a DatasetSource or None, got {type(source).__name__}.")
    return None

"""Adds the attributes in a metadata file to the images of sources."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.attributes import read_metadata
from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.errors import UserError
from weatherbench.suites.entries import index_entry_lists, resolve_image_table

GROUP_ATTRIBUTE = "video_id"

_AttributeTable = Mapping[str, dict[str, str]]  # by image reference


def attach_metadata(sources: Mapping[str, DatasetSource], path: str | Path) -> dict[str, DatasetSource]:
    """Return `sources` with the attributes in the CSV file at `path`, which override those of the label files.

    As in a COCO file, `video_id` also gives an image's bootstrap group.
    """
    table = read_metadata(Path(path).expanduser())

    def read_entries(read_split: Callable[[], list[SourceEntry]], split: str) -> list[SourceEntry]:
        entries = read_split()
        table_by_id = _replace_coco_ids(table, entries, path)  # rejects an ambiguous number in any split
        # Each split may number its images from 0, so COCO ids only denote test images.
        attributes_by_id = resolve_image_table(table_by_id if split == "test" else table, str(path), entries, sources)
        return [_add_attributes(entry, attributes_by_id.get(entry.id, {})) for entry in entries]

    return {
        name: replace(
            source, splits={split: cache(partial(read_entries, read, split)) for split, read in source.splits.items()}
        )
        for name, source in sources.items()
    }


def _add_attributes(entry: SourceEntry, attributes: dict[str, str]) -> SourceEntry:
    group = attributes.get(GROUP_ATTRIBUTE, entry.group)
    return replace(entry, attributes={**entry.attributes, **attributes}, group=group)


def _replace_coco_ids(table: _AttributeTable, entries: list[SourceEntry], path: str | Path) -> _AttributeTable:
    """Return `table` with the `coco_id` of each of `entries` replaced by its id, if all keys are integers."""
    id_by_coco_id = {str(entry.coco_id): entry.id for entry in entries if entry.coco_id is not None}
    if not id_by_coco_id or not all(reference.isdecimal() for reference in table):
        return table
    index = index_entry_lists([entries])
    if table.keys() - id_by_coco_id.keys() and not index.match_all(table).unmatched:
        return table  # the keys only fit as file names
    for reference in table:
        if reference in id_by_coco_id and set(index.match_reference(reference)) - {id_by_coco_id[reference]}:
            raise UserError(
                f"{path}: {reference} is the COCO id of {id_by_coco_id[reference]!r}, and the name of another image. "
                "Give file names with their extensions."
            )
    return {id_by_coco_id.get(reference, reference): attributes for reference, attributes in table.items()}

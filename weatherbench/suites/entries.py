"""Lists and filters the source entries of a suite, before any image is opened."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from weatherbench.datasets.attributes import AttributeValue, check_attribute_names, format_attribute
from weatherbench.datasets.frames import assign_image_numbers
from weatherbench.datasets.ids import IdIndex, read_references
from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.depth.sources import DepthFiles
from weatherbench.errors import UserError
from weatherbench.structures.label_map import LabelMap
from weatherbench.suites.recipe import ConditionRecipe
from weatherbench.utils.progress import logger

EntriesByKey = Mapping[str, list[SourceEntry]]  # by key of `SuitePlan.frames`
_MAX_LISTED_VALUES = 20


def list_entries(source: DatasetSource | None, split: str, subset: str = "") -> list[SourceEntry]:
    """Return the numbered entries of `split` ("test", "train" or "all") of `source`, or only those of its `subset`.

    An absent `source` has no entries.
    """
    entry_lists = [read() for name, read in source.splits.items() if split in (name, "all")] if source else []
    return assign_image_numbers(entry for entries in entry_lists for entry in entries if subset in ("", entry.subset))


def select_entries(
    entries: list[SourceEntry], condition: ConditionRecipe, label_map: LabelMap, sources: Mapping[str, DatasetSource]
) -> list[SourceEntry]:
    """Return those of `entries`, a result of `list_entries` for one of `sources`, that `condition` selects.

    `label_map` defines what counts as an object for `images: with-objects`.
    """
    selected = _filter_by_id_file(entries, Path(condition.ids), sources) if entries and condition.ids else entries
    for key, values in condition.where.items():
        name = format_attribute(key)
        stated_values = values if isinstance(values, list) else [values]
        _check_attribute_values(name, stated_values, entries)
        allowed_values = set(map(format_attribute, stated_values))
        selected = [entry for entry in selected if entry.attributes.get(name) in allowed_values]
    if condition.images == "with-objects":
        get_class = cache(label_map.get_class)
        selected = [
            entry for entry in selected if any(get_class(box.name) and not box.difficult for box in entry.boxes)
        ]
    return selected[: condition.limit]


def _filter_by_id_file(
    entries: list[SourceEntry], path: Path, sources: Mapping[str, DatasetSource]
) -> list[SourceEntry]:
    references = read_references(path)
    ids = resolve_selected_ids(references, {"": entries}, sources, str(path))
    selected = [entry for entry in entries if entry.id in ids]
    if other_count := len(ids) - len(selected):
        logger.warning("%d images in %s are of another split or subset, and are left out.", other_count, path)
    return selected


def _check_attribute_values(name: str, values: list[AttributeValue], entries: list[SourceEntry]) -> None:
    """An absent text is only a warning, because a sample of a data set may lack one that its recipe names."""
    known_values = {entry.attributes.get(name, "") for entry in entries} - {""}
    if not known_values:
        check_attribute_names([name], entries)
        return
    examples = ", ".join(sorted(known_values)[:_MAX_LISTED_VALUES])
    for value in values:
        if (text := format_attribute(value)) not in known_values:
            message = f"No image has the {name} {text!r}. Values that occur: {examples}."
            if not isinstance(value, str):
                raise UserError(f"{message} Quote the value in `where`: YAML reads yes as true, and 07 as 7.")
            logger.warning("%s", message)


def warn_about_untagged_entries(attribute: str, entries: list[SourceEntry]) -> None:
    """Warn if any of `entries` lack `attribute`, by which a condition selects images."""
    name = format_attribute(attribute)
    if ids := [entry.id for entry in entries if name not in entry.attributes]:
        logger.warning(
            "%d of %d images, such as %r, have no %s, so `where` omits them.", len(ids), len(entries), ids[0], name
        )


def resolve_image_table[T](
    table: Mapping[str, T], path: str, entries: list[SourceEntry], sources: Mapping[str, DatasetSource]
) -> dict[str, T]:
    """Return the values of `table`, the file at `path` by image reference, by the ids of `entries`.

    A row may name an image that `sources` lack, as with a sample of a data set, but only while each of `entries`
    has a row. Otherwise a mistyped id would leave its image without a value.
    """
    values, unmatched_ids = index_entry_lists([entries]).resolve_table(table, path)
    uncovered_ids = [entry.id for entry in entries if entry.id not in values]
    if unmatched_ids and uncovered_ids and (unknown_ids := index_sources(sources).match_all(unmatched_ids).unmatched):
        raise UserError(
            f"{path} has {len(unknown_ids)} rows that match no image, such as {unknown_ids[0]!r}, while "
            f"{len(uncovered_ids)} images have no row, such as {uncovered_ids[0]!r}. Correct or remove those rows."
        )
    return values


def index_entry_lists(entry_lists: Iterable[Iterable[SourceEntry]]) -> IdIndex:
    """Return an index of the ids and absolute image paths in `entry_lists`."""
    return IdIndex((entry.id, entry.image and entry.image.absolute()) for entries in entry_lists for entry in entries)


def index_sources(sources: Mapping[str, DatasetSource]) -> IdIndex:
    """Return an index of every split of `sources`."""
    return index_entry_lists(read() for source in sources.values() for read in source.splits.values())


def resolve_selected_ids(
    references: Collection[str],
    entries_by_key: EntriesByKey,
    sources: Mapping[str, DatasetSource],
    description: str = "The list of ids",
) -> set[str]:
    """Resolve `references` against `entries_by_key` or, if these do not suffice, every split of `sources`.

    An error message starts with `description`.
    """
    index = index_entry_lists(entries_by_key.values())
    matches = index.match_all(references)
    # An integer that lacks the leading zeros of a listed id may be the exact id of an image in another split.
    has_inexact_integer = any(text.isdecimal() and text not in matches.ids for text in map(str, references))
    if sources and (matches.unmatched or has_inexact_integer):
        index = index_sources(sources)
    return index.resolve_references(references, description)


def drop_withheld_entries(
    entries_by_key: EntriesByKey, references: Collection[str], sources: Mapping[str, DatasetSource]
) -> EntriesByKey:
    """Return `entries_by_key` without the images that `references` denote in any split of `sources`.

    An unmatched reference raises a UserError, because it would leave its image in the training data.
    """
    withheld_ids = index_sources(sources).resolve_references(references, "The list of ids to withhold")
    return {
        key: [entry for entry in entries if entry.id not in withheld_ids] for key, entries in entries_by_key.items()
    }


def drop_entries_without_depth(
    entries_by_key: EntriesByKey,
    depth_files: Mapping[str, Mapping[str, DepthFiles]],
    selected_ids: Collection[str] | None,
) -> tuple[EntriesByKey, list[str]]:
    """Return the entries that have `depth_files` (by key, then id), and a note if any are dropped.

    They are dropped from every condition, so that foggy and clear conditions have the same images. Dropping one of the
    user's `selected_ids` raises a UserError.
    """
    dropped_ids = {
        entry.id for key, entries in entries_by_key.items() for entry in entries if entry.id not in depth_files[key]
    }
    if not dropped_ids:
        return entries_by_key, []
    if invalid_ids := sorted(dropped_ids.intersection(selected_ids or ())):
        raise UserError(f"The list of ids names {len(invalid_ids)} images without depth, such as {invalid_ids[0]!r}.")
    remaining_entries = {
        key: [entry for entry in entries if entry.id in depth_files[key]] for key, entries in entries_by_key.items()
    }
    remaining_count = sum(map(len, remaining_entries.values()))
    total_count = sum(map(len, entries_by_key.values()))
    if selected_ids is None:
        logger.warning(
            "This is partial: only %s of the %s images have depth.", f"{remaining_count:,}", f"{total_count:,}"
        )
    return remaining_entries, [f"the {remaining_count:,} of {total_count:,} images that have depth"]

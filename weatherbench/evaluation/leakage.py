"""Counts the test images that a method's components were trained on."""

import re
from collections.abc import Collection, Sequence

from weatherbench.datasets.ids import IdIndex
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.provenance import get_declared_references
from weatherbench.suites.source_images import index_entries, list_source_entries
from weatherbench.suites.suite import Suite


def count_leaked_images(suite: Suite, components: Sequence[LoadedComponent]) -> int | None:
    """Return the number of images of `suite` that any of `components` was trained on.

    Returns None in place of 0 unless the training images of each component are fully known, and each list that the user
    declared is shown to use the ids of the suite's source.
    """
    declared_lists = {get_declared_references(component.trained_keys or ()) for component in components} - {frozenset()}
    references = frozenset[str]().union(*declared_lists)
    keys = references.union(*(component.trained_keys or () for component in components))
    leaked_ids = suite.build_id_index().match_all(references).ids if references else set()
    frames = [frame for frame_list in suite.plan.frames.values() for frame in frame_list]
    if leaked_keys := {frame.keys for frame in frames if frame.id in leaked_ids or not keys.isdisjoint(frame.keys)}:
        return len(leaked_keys)
    is_complete = all(component.trained_keys is not None and component.keys_complete for component in components)
    if is_complete and all(_uses_source_ids(suite, declared_references) for declared_references in declared_lists):
        return 0
    return None


def _uses_source_ids(suite: Suite, references: Collection[str]) -> bool:
    """Return whether one of `references` names an image of the source of `suite`.

    Where the source's training images are not all available, an id that differs from a test id only in digits suffices.
    """
    training_entries = list_source_entries(suite, "train")
    index = index_entries([*training_entries, *list_source_entries(suite, "test")])
    if any(map(index.match_reference, references)):
        return True
    frames = [frame for frame_list in suite.plan.frames.values() for frame in frame_list]
    if training_entries and suite.source_paths and not all(frame.dataset for frame in frames):
        return False
    patterns = IdIndex((pattern, None) for pattern in {_mask_digits(frame.id) for frame in frames})
    return any(map(patterns.match_reference, set(map(_mask_digits, references))))


def _mask_digits(text: str) -> str:
    return re.sub(r"\d", "9", text)

"""The table of the weights on a board: their training data, licenses and hashes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from weatherbench.reports.groups import RunGroup
from weatherbench.reports.notes import describe_training_data
from weatherbench.reports.tables import ReportTable, build_text_column
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.utils.formatting import MISSING_VALUE

HASH_DIGITS = 12
MIN_RANGE_LENGTH = 3  # fewer consecutive ranks are listed


class _Provenance(NamedTuple):
    component: str
    role: str
    training_data: str
    license: str
    sha256: str


def build_provenance_table(group: RunGroup, ranks: Sequence[int]) -> ReportTable:
    """Return a table with a row for each distinct component in `group`. `ranks` has the rank of each entry."""
    ranks_by_provenance: dict[_Provenance, list[int]] = defaultdict(list)
    for role in ("detector", "preprocessor"):
        for rank, entry in zip(ranks, group.entries, strict=True):
            for run in entry.runs:
                if component := getattr(run.record.method, role):
                    ranks_by_provenance[_describe_component(component, role)].append(rank)
    titles = ("component", "role", "training data", "license", "SHA-256")
    columns = list(map(build_text_column, titles, zip(*ranks_by_provenance, strict=True)))
    columns.insert(2, build_text_column("used by ranks", list(map(format_ranks, ranks_by_provenance.values()))))

    unknown_ranks = [
        rank for rank, entry in zip(ranks, group.entries, strict=True) if entry.record.test_images_trained_on is None
    ]
    contamination = "No row was trained on test images."
    if unknown_ranks:
        contamination = (
            f"Whether test images were in training is unknown for these ranks: {format_ranks(unknown_ranks)}."
        )
    return ReportTable("Provenance", f"Provenance of each component. {contamination}", columns, "provenance")


def is_provenance_note(note: str, group: RunGroup) -> bool:
    """Return whether `note` states the training data of a component in `group`, as the provenance table does."""
    components = (component for entry in group.entries for component in entry.record.method.components)
    return any(note.startswith(f"{component.name}: {describe_training_data(component)}") for component in components)


def format_ranks(ranks: Iterable[int]) -> str:
    """Return the distinct `ranks` in order, with consecutive ones as a range, as in "1, 2, 5–9"."""
    phrases: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(ranks))), lambda pair: pair[1] - pair[0]):
        consecutive = [str(rank) for _, rank in pairs]
        phrases += [f"{consecutive[0]}–{consecutive[-1]}"] if len(consecutive) >= MIN_RANGE_LENGTH else consecutive
    return ", ".join(phrases) or MISSING_VALUE


def _describe_component(component: ComponentInfo, role: str) -> _Provenance:
    training_data = "not trained" if component.trained_on == "nothing" else describe_training_data(component)
    sha256 = component.sha256[:HASH_DIGITS] if component.sha256 else MISSING_VALUE
    return _Provenance(component.name, role, training_data, component.licence or MISSING_VALUE, sha256)

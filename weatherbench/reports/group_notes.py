"""The summary, warnings and notes that accompany a group's tables.

Leaderboard pages contain these texts, and stored pages must keep verifying: see `leaderboards.page_checks`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from weatherbench.reports.formatting import format_count, format_range
from weatherbench.reports.groups import CONTAMINATION_MARK, ReportEntry, RunGroup
from weatherbench.reports.notes import Note, build_record_notes, build_split_note
from weatherbench.runs.seeds import remove_seed_suffix

MAX_LISTED_COUNTS = 25  # classes in an object-count note, and such notes in a group
SEEDS_NOTE = (
    "A method with several seeds shows their mean ± sample standard deviation, and its confidence intervals and "
    "verdicts count that spread. Between two single runs, a verdict holds only for those weights."
)


def summarize_suite(condition_count: int, image_counts: Collection[int], protocol_name: str | None) -> list[str]:
    """Return short phrases for `condition_count`, the range of `image_counts`, and `protocol_name` if it is set."""
    noun = "images" if max(image_counts) > 1 else "image"
    phrases = [format_count(condition_count, "condition"), f"{format_range(list(image_counts))} {noun} each"]
    if protocol_name:
        phrases.append(f"protocol {protocol_name}")
    return phrases


def summarize_group(group: RunGroup) -> list[str]:
    """Return short phrases for the condition count, image counts and protocol of `group`."""
    record = group.reference_record
    image_counts = {result.images for entry in group.entries for result in entry.record.conditions.values()}
    protocol_name = record.protocol.name if record.method.detector else None
    return summarize_suite(len(group.conditions), image_counts, protocol_name)


def build_group_warnings(group: RunGroup) -> list[str]:
    """Return the warnings to show before the scores of `group`."""
    warnings = []
    if group.separation_reason:
        warnings.append(f"Not comparable with the first group of runs: {group.separation_reason}.")
    if partial_entries := [entry for entry in group.entries if entry.record.partial]:
        reasons = dict.fromkeys(reason for entry in partial_entries for reason in entry.record.partial)
        warnings.append(f"Partial{_format_scope(group, partial_entries)}: {'; '.join(reasons)}.")
    if any(entry.is_contaminated for entry in group.entries):
        warnings.append(
            f"{CONTAMINATION_MARK} Trained on some of these test images, and so never marked as best or second."
        )
    return warnings


def build_group_notes(group: RunGroup) -> list[str]:
    """Return the notes to show after the tables of `group`."""
    notes = [*_describe_seeds(group), *_describe_object_counts(group)]
    notes += [note.text for note in merge_record_notes(group)]
    if incomplete := [entry for entry in group.entries if entry.mpc is not None and group.get_mpc(entry) is None]:
        scope = _format_scope(group, incomplete)
        notes.append(f"mPC and rPC are left out where a run lacks some of these conditions{scope}.")
    if recomputed := [entry for entry in group.entries if entry.record.mpc_ci and not entry.mpc_ci]:
        notes.append(
            "The mPC and rPC shown here are not the stored ones: they are over the classes that all of their "
            f"conditions share, and have no confidence interval{_format_scope(group, recomputed)}."
        )
    return notes


def merge_record_notes(group: RunGroup) -> Iterator[Note]:
    """Yield each distinct note of the records in `group`, naming its entries unless it applies to all.

    The note on a partial run is omitted, because `build_group_warnings` returns it.
    """
    entries_by_note: dict[Note, list[ReportEntry]] = defaultdict(list)
    for entry in group.entries:
        notes = list(build_record_notes(replace(entry.record, partial=())))
        if entry.record.suite.split_note:
            notes.insert(0, build_split_note(entry.record))
        for note in dict.fromkeys(notes):
            entries_by_note[note].append(entry)
    for note, entries in entries_by_note.items():
        yield note._replace(text=f"{note.text.removesuffix('.')}{_format_scope(group, entries)}.")


def _describe_seeds(group: RunGroup) -> Iterator[str]:
    """Yield `SEEDS_NOTE` if `group` has seeds, and the names that an entry's own would otherwise hide."""
    if any(entry.seeds for entry in group.entries):
        yield SEEDS_NOTE
    for entry in group.entries:
        names = [seed.record.method.name for seed in entry.seeds]
        if len(set(map(remove_seed_suffix, names))) > 1:
            yield f"{entry.label} is the mean of runs that differ only in the training seed: {'; '.join(names)}."


def _describe_object_counts(group: RunGroup) -> Iterator[str]:
    conditions_by_counts: dict[tuple[tuple[str, int], ...], list[str]] = defaultdict(list)
    for condition in group.conditions:
        if counts := tuple((name, count) for name, count in group.get_object_counts(condition).items() if count):
            conditions_by_counts[counts].append(condition)
    max_class_count = max(map(len, conditions_by_counts), default=0)
    if max(len(conditions_by_counts), max_class_count) > MAX_LISTED_COUNTS:
        all_counts = [count for counts in conditions_by_counts for _, count in counts]
        yield f"Objects per class: {format_range(all_counts)}. The class tables give each count."
        return
    for counts, conditions in conditions_by_counts.items():
        scope = f" in {', '.join(conditions)}" if conditions != group.conditions else ""
        yield f"Objects{scope}: {', '.join(f'{name} ({count:,})' for name, count in counts)}."


def _format_scope(group: RunGroup, entries: list[ReportEntry]) -> str:
    if len(entries) == len(group.entries):
        return ""
    return f" (for {'; '.join(entry.name for entry in entries)})"

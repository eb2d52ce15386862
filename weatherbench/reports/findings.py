"""The three sentences that open a report: the worst condition, its main error, and whether a preprocessor helps."""

from collections.abc import Collection, Iterator, Mapping
from statistics import fmean

from weatherbench.reports.error_tables import ErrorCache
from weatherbench.reports.gains import Gain, Verdict, compute_gains
from weatherbench.reports.groups import ReportEntry, RunGroup
from weatherbench.runs.record import CLEAR, Record
from weatherbench.runs.relative_scores import (
    compute_change,
    compute_change_interval,
    compute_class_mean,
    get_shared_classes,
    get_sparse_classes,
    is_unpaired,
)
from weatherbench.utils.formatting import format_interval, format_percent

MAX_LISTED_NAMES = 3  # a sentence gives only the count of more
ERROR_DESCRIPTIONS = {
    "missed": "missed objects",
    "wrong_class": "wrong classes",
    "localization": "poor localization",
    "class_and_localization": "boxes with both a wrong class and poor localization",
    "duplicate": "duplicate detections",
    "background": "false positives on the background",
}


def build_findings(group: RunGroup, cache: ErrorCache) -> list[str]:
    """Return the opening sentences of `group`, or none if it has no detection score.

    The first two are about one entry: by preference uncontaminated, without a preprocessor, and in every condition.
    """
    if not (entries := [entry for entry in group.entries if _get_scores(entry.record)]):
        return []
    entry = min(
        entries,
        key=lambda entry: (
            entry.is_contaminated,
            bool(entry.record.method.preprocessor),
            -len(entry.record.conditions),
        ),
    )
    worst_conditions = _find_lowest(_get_scores(entry.record))
    return [
        _describe_worst_condition(entry, worst_conditions),
        _describe_main_error(entry, worst_conditions[0], cache),
        _describe_preprocessors(group),
    ]


def _get_scores(record: Record) -> dict[str, float]:
    return {name: result.map50 for name, result in record.conditions.items() if result.map50 is not None}


def _find_lowest(scores: Mapping[str, float]) -> list[str]:
    """Return the keys whose score prints as the lowest one does, starting with that one."""
    names = sorted(scores, key=scores.__getitem__)
    return [name for name in names if format_percent(scores[name]) == format_percent(scores[names[0]])]


def _describe_worst_condition(entry: ReportEntry, worst_conditions: list[str]) -> str:
    record, (condition, *tied_conditions) = entry.record, worst_conditions
    scores = _get_scores(record)
    score_text = f"{format_percent(scores[condition])} {record.protocol.metric}"
    if len(scores) == 1:
        return f"{entry.label} scores {score_text} in {condition}, its only scored condition."
    tie_clause = f" (tied with {_join_names(tied_conditions, 'other conditions')})" if tied_conditions else ""
    sentence = f"The worst condition for {entry.label} is {condition}{tie_clause}, at {score_text}"
    caveats = _list_ranking_caveats(record, worst_conditions)
    return "; ".join([sentence + _describe_change(record, condition), *caveats]) + "."


def _describe_change(record: Record, condition: str) -> str:
    if (change := compute_change(record, condition)) is None:
        return ""
    points = format_percent(abs(change))
    relation = "equal to" if points == format_percent(0) else f"{points} points {'above' if change > 0 else 'below'}"
    clause = f", {relation} clear"
    if set(record.conditions[condition].classes_averaged) != set(record.conditions[CLEAR].classes_averaged):
        clause += " in the classes of both"
    if not is_unpaired(record, condition):
        return clause
    interval = compute_change_interval(record, condition)
    interval_text = f"; 95% interval {format_interval(interval, '+')}" if interval else ""
    return f"{clause} (unpaired scenes{interval_text})"


def _list_ranking_caveats(record: Record, worst_conditions: list[str]) -> Iterator[str]:
    """Yield a clause for each reason why another condition may be the worst."""
    scores, interval = _get_scores(record), record.conditions[worst_conditions[0]].map50_ci
    if interval is None:
        yield "it has too few images for a confidence interval"
    elif close := [name for name, score in scores.items() if name not in worst_conditions and score <= interval[1]]:
        verb = "is" if len(close) == 1 else "are"
        yield f"{_join_names(close, 'other conditions')} {verb} within that score's confidence interval"
    if classes := get_shared_classes(record.conditions.values()):
        lowest = _find_lowest({name: compute_class_mean(record.conditions[name], classes) for name in scores})
        if set(lowest).isdisjoint(worst_conditions):
            yield f"in the classes that all conditions have, {lowest[0]} is the worst"
    else:
        yield "no class has objects in all conditions"


def _describe_main_error(entry: ReportEntry, condition: str, cache: ErrorCache) -> str:
    if not (lost_ap := cache.get_lost_ap(entry, condition)):
        return f"Its main error in {condition} is unknown, since the predictions are not saved."
    result = entry.record.conditions[condition]
    error_type, *tied_types = _find_lowest({name: -loss for name, loss in lost_ap.items()})
    points, description = format_percent(lost_ap[error_type]), ERROR_DESCRIPTIONS[error_type]
    seed_errors = cache.get_seed_errors(entry, condition)
    object_count = int(seed_errors[0].confusion[:-1].sum())
    missed_fraction = fmean(errors.missed_objects for errors in seed_errors) / object_count
    undetected_fraction = fmean(errors.confusion[:, -1].sum() for errors in seed_errors) / object_count

    # With hardly any true positives, removing the missed objects adds little AP, so their number is stated instead.
    missed_clause = (
        f"it misses {_format_whole_percent(missed_fraction)} of the objects, and " if missed_fraction > 0.5 else ""
    )
    if points == format_percent(0):
        sentence = f"In {condition}, {missed_clause}fixing one error type alone would not raise the score"
    elif missed_clause and error_type != "missed":
        sentence = f"In {condition}, {missed_clause}fixing one error type alone would add at most "
        sentence += f"{points} points ({description})"
    else:
        tied_descriptions = [ERROR_DESCRIPTIONS[name] for name in tied_types]
        tie_clause = f" (tied with {_join_names(tied_descriptions, 'other types')})" if tied_types else ""
        sentence = f"Its main error in {condition} is {description}{tie_clause}, at a cost of {points} points"
        if condition != CLEAR and (clear_lost_ap := cache.get_lost_ap(entry, CLEAR)):
            sentence += f" ({format_percent(clear_lost_ap[error_type])} in clear)"
        if error_type != "missed" and undetected_fraction > 0.5:
            sentence += (
                f", and {_format_whole_percent(undetected_fraction)} of the objects are undetected "
                f"at a score threshold of {cache.get_score_threshold(entry):g}"
            )
    if sparse_classes := get_sparse_classes(result):
        sentence += f"; there are too few objects to measure {_join_names(sorted(sparse_classes), 'classes')}"
    return sentence + "."


def _format_whole_percent(fraction: float) -> str:
    """Format `fraction` in whole percent. Only 1 gives 100%."""
    return f"{fraction if fraction == 1 else min(fraction, 0.99):.0%}"


def _describe_preprocessors(group: RunGroup) -> str:
    entries = [entry for entry in group.entries if entry.record.method.preprocessor and entry.record.method.detector]
    if not entries:
        return "These runs test no preprocessor in front of a detector."
    all_gains = compute_gains(group)
    gains = [gain for gain in all_gains if not gain.is_contaminated]
    if not gains:
        reason = "the weights were trained on test images" if all_gains else _get_untested_reason(group, entries)
        return f"Whether a preprocessor helps is unknown, since {reason}."
    untested_clause = f"; {len(entries) - len(gains)} more could not be compared" if len(gains) < len(entries) else ""
    gains.sort(key=lambda gain: -gain.difference.difference)
    return f"{_describe_gains(gains, group)}{untested_clause}."


def _get_untested_reason(group: RunGroup, entries: list[ReportEntry]) -> str:
    if not any(all(run.get_estimates for run in entry.runs) for entry in entries):
        return "the predictions are not saved"
    if all(group.get_overall_score(entry)[0] is None for entry in entries):
        return f"no run with one has an {group.overall_metric_name} over all these conditions"
    return "no run has saved predictions of the same detector alone, with the same settings and conditions"


def _describe_gains(gains: list[Gain], group: RunGroup) -> str:
    """Return the verdicts of `gains`, which are in descending order, as a sentence without its final period."""

    def format_gain(gain: Gain) -> str:
        return f"{format_percent(gain.difference.difference, '+')} {group.overall_metric_name} over the detector alone"

    # The verdicts are on the mean, so a gain in one condition does not contradict them.
    predicate = "significantly helps" if group.has_one_condition else "significantly helps on average"
    if helpful := [gain for gain in gains if gain.verdict is Verdict.HELPS]:
        best, *others = helpful
        other_clause = f", and so {'does' if len(others) == 1 else 'do'} {_join_labels(others)}" if others else ""
        return f"{best.entry.label} {predicate} ({format_gain(best)}){other_clause}"

    if candidates := [gain for gain in gains if gain.verdict is Verdict.MAY_HELP]:
        best, *others = candidates
        sentence = (
            f"No preprocessor {predicate} after correcting for {len(gains)} comparisons, "
            f"but {best.entry.label} may help ({format_gain(best)})"
        )
        sentence += f", and so may {_join_labels(others)}" if others else ""
    else:
        if any(gain.verdict is Verdict.INCONCLUSIVE for gain in gains):
            sentence = "There are too few objects or images to tell whether a preprocessor helps"
        else:
            sentence = f"No preprocessor {predicate}"
        label = gains[0].entry.label
        sentence += f": {label} gives {format_gain(gains[0])}" + (", and none gives more" if len(gains) > 1 else "")
    if helpful := [gain for gain in gains if gain.common_verdict is Verdict.HELPS]:
        verb = "helps" if len(helpful) == 1 else "help"
        sentence += f"; in the classes with enough objects, {_join_labels(helpful, 'methods')} {verb}"
    return sentence


def _join_labels(gains: list[Gain], plural_noun: str = "others") -> str:
    return _join_names([gain.entry.label for gain in gains], plural_noun)


def _join_names(names: Collection[str], plural_noun: str) -> str:
    """Return `names` as in "a, b and c", or their count and `plural_noun` if there are over `MAX_LISTED_NAMES`."""
    if len(names) > MAX_LISTED_NAMES:
        return f"{len(names):,} {plural_noun}"
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name

"""The mean scores of the seeds of one method, with confidence intervals that count their spread."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import UNSET
from msgspec.structs import replace

from weatherbench.analysis.breakdowns import BinScores, Breakdown
from weatherbench.analysis.seed_spread import compute_seed_margin, widen_interval
from weatherbench.runs.record import ConditionResult, Interval, Latency, Record
from weatherbench.runs.relative_scores import compute_change
from weatherbench.runs.seeds import get_method_name

_AVERAGED_FIELDS = ("map50", "map75", "map50_95", "mse", "psnr", "ssim")


def average_records(records: Sequence[Record]) -> Record:
    """Return the first of `records`, which are seeds of one method, with their mean scores. It is for display only."""
    first = records[0]
    mpcs = [record.mpc for record in records]
    return replace(
        first,
        method=replace(first.method, name=get_method_name(records)),
        conditions={name: _average_condition(records, name) for name in first.conditions},
        scoring_version=min(record.scoring_version for record in records),
        mpc=average_scores(mpcs),
        mpc_ci=average_intervals(mpcs, [record.mpc_ci for record in records]),
        rpc=average_scores([record.rpc for record in records]),
        latency=_average_latency(records),
    )


def average_breakdowns(seed_breakdowns: Sequence[Mapping[str, Breakdown]]) -> dict[str, Breakdown]:
    """Return the mean of `seed_breakdowns`, which hold each seed's breakdown by dimension."""
    return {
        dimension: {
            condition: {
                name: _average_bin([breakdowns[dimension][condition][name] for breakdowns in seed_breakdowns])
                for name in bins
            }
            for condition, bins in breakdown.items()
        }
        for dimension, breakdown in seed_breakdowns[0].items()
    }


def average_scores(scores: Sequence[float | None]) -> float | None:
    """Return the mean of `scores`, or None if any is None."""
    known_scores = [score for score in scores if score is not None]
    return fmean(known_scores) if len(known_scores) == len(scores) else None


def average_intervals(
    scores: Sequence[float | None], intervals: Sequence[Interval | None], lowest: float = 0.0
) -> Interval | None:
    """Return the 95% confidence interval of the mean of the seeds' `scores`, from their own `intervals`.

    The seeds share their test images, so averaging does not narrow the images' margin. The result is clipped to
    [`lowest`, 1], and is None if any score or interval is.
    """
    known = [(score, *ci) for score, ci in zip(scores, intervals, strict=True) if score is not None and ci]
    if len(known) < len(scores):
        return None
    values, lows, highs = zip(*known, strict=True)
    return widen_interval(fmean(values), (fmean(lows), fmean(highs)), compute_seed_margin(values), lowest)


def _average_condition(records: Sequence[Record], condition: str) -> ConditionResult:
    results = [record.conditions[condition] for record in records]
    changes = [compute_change(record, condition) for record in records]
    return replace(
        results[0],
        **{name: average_scores([getattr(result, name) for result in results]) for name in _AVERAGED_FIELDS},
        map50_ci=average_intervals([result.map50 for result in results], [result.map50_ci for result in results]),
        change_ci=average_intervals(changes, [result.change_ci or None for result in results], lowest=-1) or UNSET,
        ap50=_average_classes([result.ap50 for result in results]),
        levels={level: _average_classes([result.levels[level] for result in results]) for level in results[0].levels},
    )


def _average_classes(class_scores: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    return {name: average_scores([scores[name] for scores in class_scores]) for name in class_scores[0]}


def _average_latency(records: Sequence[Record]) -> Latency | None:
    """Return the mean latency of those `records` that were timed on the first one's device."""
    device = records[0].environment.get("device")
    latencies = [record.latency for record in records if record.latency and record.environment.get("device") == device]
    if not latencies:
        return None
    return Latency(
        preprocessor_ms=average_scores([latency.preprocessor_ms for latency in latencies]),
        detector_ms=average_scores([latency.detector_ms for latency in latencies]),
    )


def _average_bin(bins: Sequence[BinScores]) -> BinScores:
    maps, recalls = [scores.map50 for scores in bins], [scores.recall for scores in bins]
    return BinScores(
        bins[0].objects,
        average_scores(maps),
        average_intervals(maps, [scores.map50_ci for scores in bins]),
        average_scores(recalls),
        average_intervals(recalls, [scores.recall_ci for scores in bins]),
    )

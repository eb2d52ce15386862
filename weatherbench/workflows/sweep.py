"""`sweep`: finds the severity at which each method breaks."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from weatherbench.analysis.sweeps.result import SWEEP_FILE, Sweep
from weatherbench.analysis.sweeps.scale import SeverityScale
from weatherbench.errors import UserError
from weatherbench.evaluation.evaluator import deduplicate_method_names
from weatherbench.methods.method import Method
from weatherbench.metrics.protocols import find_protocol
from weatherbench.reports.group_notes import merge_record_notes
from weatherbench.reports.groups import group_runs
from weatherbench.reports.notes import Note
from weatherbench.reports.sweep import render_sweep_figures
from weatherbench.runs.record import CLEAR
from weatherbench.runs.store import Run, iterate_numbered_directories
from weatherbench.suites.suite import Suite
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.generated_files import write_generated_files
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import is_empty_directory
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import write_json
from weatherbench.weather.effects import find_effect
from weatherbench.workflows.severity_search import SeveritySearch

DEFAULT_SWEEPS_DIRECTORY = Path("sweeps")
OUTPUT_NAMES = (SWEEP_FILE, "sweep.png", "sweep.pdf")


def sweep(
    suite: Suite,
    methods: Method | Sequence[Method],
    effect: str,
    keep: float = 0.5,
    *,
    between: tuple[float, float] | None = None,
    evaluations: int = 14,
    protocol: str | None = None,
    out: str | Path | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
) -> Sweep:
    """Find the mildest severity at which each method retains less than `keep` of its own clear score.

    Args:
        suite: A suite opened from a recipe. `effect` is rendered on its clear images.
        methods: The methods to evaluate. Each needs a detector.
        effect: The name of an effect, or file.py:function.
        keep: The fraction of the clear score, in (0, 1).
        between: The range of severities to search. By default, that of the effect's registry entry.
        evaluations: The maximum number of passes over the images for each method, including the clear pass.
        protocol: The name of the scoring protocol. By default, that of the suite.
        out: A new or empty directory for sweep.json, the plot, and a run for each method.
        batch_size: The number of images in each inference batch.
        workers: The number of workers that load and render images.
    """
    if not isinstance(suite, SyntheticSuite):
        raise UserError("A sweep renders its own weather. Name a recipe and its --source, not a written suite.")
    if CLEAR not in suite.plan.conditions or suite.plan.conditions[CLEAR].effect:
        raise UserError(f"A sweep renders weather on the condition clear, which {suite.plan.recipe} lacks here.")
    if not 0 < keep < 1:
        raise UserError(f"keep must be between 0 and 1 (or 0% and 100%), got {keep:g}.")
    if evaluations < 2:
        raise UserError(f"evaluations must be at least 2, got {evaluations}.")
    methods = list(deduplicate_method_names([methods] if isinstance(methods, Method) else methods))
    if not methods or not all(method.batch_detector for method in methods):
        raise UserError("A sweep needs a detector.")

    weather_effect = find_effect(effect)
    scale = SeverityScale.from_effect(weather_effect, between)
    scoring_protocol = find_protocol(protocol or suite.plan.protocol)
    cached_suite = suite.with_decode_cache()
    searches = [
        SeveritySearch(cached_suite, effect, scale, method, scoring_protocol, batch_size, workers) for method in methods
    ]
    searches[0].build_suite([1])  # fails before any inference if the effect cannot be rendered
    default_directories = iterate_numbered_directories(
        f"{suite.plan.recipe}-{weather_effect.name}", DEFAULT_SWEEPS_DIRECTORY
    )
    output_directory = Path(out) if out else next(filter(is_empty_directory, default_directories))
    _check_empty_directory(output_directory)

    clear_scores = [search.measure_score(None) for search in searches]
    for method, clear_score in zip(methods, clear_scores, strict=True):
        if not clear_score.value > 0:
            raise UserError(f"{method.info.name} finds nothing in the clear images, so its score cannot fall.")

    with lock_directory(output_directory):
        _check_empty_directory(output_directory)  # another process may have written there during the clear passes
        runs, breaking_points = [], []
        for search, clear_score in zip(searches, clear_scores, strict=True):
            run_directory = _select_run_directory(search.method, output_directory)
            run, breaking_point = search.find_breaking_point(clear_score, keep, evaluations, run_directory)
            runs.append(run)
            breaking_points.append(breaking_point)
        notes = _collect_notes(suite, runs)
        result = Sweep(
            folder=str(output_directory),
            effect=weather_effect.name,
            keep=keep,
            between=(scale.mildest, scale.severest),
            metric=scoring_protocol.metric,
            breaks=breaking_points,
            notes=[note.text for note in notes],
        )
        write_json(output_directory / SWEEP_FILE, replace(result, folder=output_directory.name), indent=1)
        figures = render_sweep_figures(result, notes)
        write_generated_files({output_directory / f"sweep.{suffix}": content for suffix, content in figures.items()})
    logger.info("The sweep and its plot are in %s.", output_directory)
    return result


def _check_empty_directory(output_directory: Path) -> None:
    if not is_empty_directory(output_directory):
        raise UserError(f"{output_directory} holds files already. Choose a new or empty directory for --out.")


def _select_run_directory(method: Method, output_directory: Path) -> Path:
    # A method's slug can be the name of one of the sweep's own files.
    directories = iterate_numbered_directories(method.info.name.lower(), output_directory)
    return next(path for path in directories if not path.exists() and path.name not in OUTPUT_NAMES)


def _collect_notes(suite: Suite, runs: Sequence[Run]) -> list[Note]:
    notes = []
    if subset_notes := suite.plan.image_subset_notes:
        notes.append(Note(f"Partial: {'; '.join(subset_notes)}.", is_warning=True))
    notes += dict.fromkeys(note for group in group_runs(runs) for note in merge_record_notes(group))
    return notes

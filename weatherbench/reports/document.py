"""`report`: renders runs as one document."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from weatherbench.analysis.breakdowns import DEFAULT_RECALL_SCORE
from weatherbench.errors import UserError, get_by_name
from weatherbench.metrics.bins import BREAKDOWNS
from weatherbench.reports.breakdown_tables import BreakdownOptions, build_breakdown_tables
from weatherbench.reports.error_tables import ERROR_TABLE_BUILDERS, ErrorCache
from weatherbench.reports.findings import build_findings
from weatherbench.reports.groups import RunGroup, group_runs, partition_runs
from weatherbench.reports.renderers.csv import format_confusion_csv, format_csv
from weatherbench.reports.renderers.latex import format_latex
from weatherbench.reports.renderers.markdown import format_markdown
from weatherbench.reports.renderers.text import format_text
from weatherbench.reports.score_tables import TABLE_BUILDERS, build_section
from weatherbench.reports.tables import ReportSection
from weatherbench.runs.store import GROUND_TRUTH_FILE, Run, open_runs
from weatherbench.suites.image_directories import is_dataset_image_directory
from weatherbench.utils.generated_files import SIGNATURE_HEADERS, sign_text, write_generated_files

FORMAT_SUFFIXES = {"table": ".txt", "md": ".md", "csv": ".csv", "latex": ".tex", "html": ".html"}
TEXT_FORMATS: dict[str, Callable[[Sequence[ReportSection], bool], str]] = {
    "table": format_text,
    "md": format_markdown,
    "latex": format_latex,
}
TABLE_KINDS = TABLE_BUILDERS | ERROR_TABLE_BUILDERS | BREAKDOWNS


def report(
    runs: Iterable[Run | str | Path] | Run | str | Path,
    format: str | None = None,
    out: str | Path | None = None,
    *,
    intervals: bool = False,
    tables: Collection[str] | None = None,
    distances: Sequence[float] | None = None,
    sizes: Sequence[float] | None = None,
    recall_score: float = DEFAULT_RECALL_SCORE,
    plots: str | Path | None = None,
    title: str = "",
    note: str = "",
) -> str:
    """Render the tables of `runs` as one document, and return its text.

    Args:
        runs: Runs, run directories, or directories that contain runs.
        format: table, md, csv, latex or html. By default, the suffix of `out` selects it.
        out: The file, or the directory, to write the document to.
        intervals: Whether to show the 95% confidence intervals.
        tables: Any of map, gain, strict, classes, quality, cost, errors, confusion, distance and size. By default,
            the opening sentences and all tables, but confusion only in HTML.
        distances: The bin edges of the distance tables, in meters.
        sizes: The bin edges of the size tables, in pixels.
        recall_score: The score threshold of the recall tables and the confusion matrices.
        plots: A directory to write the plots to, as PDF and PNG.
        title: The heading of the HTML page.
        note: A paragraph below that heading.
    """
    format = format or _infer_format(out)
    suffix = get_by_name("format", format, FORMAT_SUFFIXES)
    for kind in tables or ():
        get_by_name("table", kind, TABLE_KINDS)
    opened_runs = open_runs(runs)
    if plots:
        _check_plot_directory(Path(plots), opened_runs)
    groups = group_runs(opened_runs)

    bin_edges = {"distance": distances, "size": sizes}
    error_cache = ErrorCache(recall_score)
    if format == "csv":
        breakdown_options = BreakdownOptions(bin_edges, recall_score)
        text = _format_csv_report(partition_runs(opened_runs), tables or (), breakdown_options, error_cache)
    else:
        if tables:
            bin_edges = {dimension: edges for dimension, edges in bin_edges.items() if dimension in tables}
        kinds = tables or [kind for kind in TABLE_KINDS if kind != "confusion" or format == "html"]
        breakdown_options = BreakdownOptions(bin_edges, recall_score)
        sections = [_build_group_section(group, kinds, breakdown_options, error_cache) for group in groups]
        if not tables:
            sections = [
                replace(section, findings=build_findings(group, error_cache))
                for group, section in zip(groups, sections, strict=True)
            ]
        elif not any(section.tables for section in sections):
            raise _build_no_table_error(tables)
        if format == "html":
            from weatherbench.reports.renderers.html import format_html

            text = format_html(groups, sections, intervals, title, note)
        else:
            # Score tables in Markdown and LaTeX go into papers, which mark only the best cells.
            marked_kinds = kinds if format == "table" else list(ERROR_TABLE_BUILDERS)
            text = TEXT_FORMATS[format]([section.mark_worst_cells(marked_kinds) for section in sections], intervals)

    files: dict[Path, str | bytes] = {}
    if out:
        output_path = Path(out) / f"report{suffix}" if _is_directory(out) else Path(out)
        files[output_path] = SIGNATURE_HEADERS[format] + text
    if plots:
        files |= _render_plots(groups, Path(plots))
    write_generated_files(files)
    return text if format == "table" else sign_text(SIGNATURE_HEADERS[format] + text)


def _is_directory(path: str | Path) -> bool:
    return Path(path).is_dir() or str(path).endswith(("/", os.sep))


def _infer_format(output_path: str | Path | None) -> str:
    if not output_path or _is_directory(output_path):
        return "table"
    formats = {suffix: name for name, suffix in FORMAT_SUFFIXES.items()}
    suffix = Path(output_path).suffix.lower()
    if suffix not in formats:
        raise UserError(
            f"Cannot tell the format from --out {output_path}. Use a suffix of {', '.join(formats)}, or set --format."
        )
    return formats[suffix]


def _build_group_section(
    group: RunGroup, kinds: Collection[str], breakdown_options: BreakdownOptions, error_cache: ErrorCache
) -> ReportSection:
    section = build_section(group, kinds)
    for kind, build_tables in ERROR_TABLE_BUILDERS.items():
        if kind in kinds:
            section.tables.extend(build_tables(group, error_cache))
    section.tables.extend(build_breakdown_tables(group, breakdown_options))
    return section


def _format_csv_report(
    groups: list[RunGroup], kinds: Collection[str], breakdown_options: BreakdownOptions, error_cache: ErrorCache
) -> str:
    """Return the CSV of the confusion matrices if `kinds` selects them, else that of all other tables."""
    if "gain" in kinds:
        raise UserError("CSV has no gain table. Choose another --format, or use `compare --json`.")
    has_predictions = any(entry.get_matches for group in groups for entry in group.entries)
    if kinds and set(kinds) <= ERROR_TABLE_BUILDERS.keys() and not has_predictions:
        raise _build_no_table_error(kinds)
    if "confusion" not in kinds:
        return format_csv(groups, breakdown_options, error_cache)
    if set(kinds) != {"confusion"}:
        raise UserError("In CSV, the confusion table has other columns than the rest. Write it to a file of its own.")
    if not (text := format_confusion_csv(groups, error_cache)):
        raise _build_no_table_error(kinds)
    return text


def _build_no_table_error(kinds: Collection[str]) -> UserError:
    return UserError(f"These runs give no table of {' or '.join(kinds)}: their labels or predictions lack the data.")


def _check_plot_directory(directory: Path, runs: Sequence[Run]) -> None:
    labeled_runs = [run for run in runs if (run.folder / GROUND_TRUTH_FILE).exists()]
    frames = [frame for run in labeled_runs for frames in run.labels.frames.values() for frame in frames]
    if is_dataset_image_directory(directory, frames):
        raise UserError(
            f"The plots in {directory} would be among the data set's images, and be read as such. "
            "Choose another --plots."
        )


def _render_plots(groups: list[RunGroup], output_directory: Path) -> dict[Path, bytes]:
    from weatherbench.reports.renderers.figures import render_figure_files

    files = {output_directory / name: content for name, content in render_figure_files(groups)}
    if not files:
        raise UserError("There is nothing to plot: none of these runs has detection scores.")
    return files

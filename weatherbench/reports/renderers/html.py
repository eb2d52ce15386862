"""The HTML report: one file that embeds its styles, script, charts and images."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from weatherbench import __version__
from weatherbench.reports.box_captions import format_caption, position_captions
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.charts import Chart, get_series_color, get_series_dashes
from weatherbench.reports.formatting import format_count
from weatherbench.reports.group_notes import summarize_suite
from weatherbench.reports.groups import ReportEntry, RunGroup
from weatherbench.reports.tables import ReportSection, ReportTable, TableCell, build_score_cell
from weatherbench.runs.gallery import GALLERY_SCORE_THRESHOLD, FailureCase, GalleryImage, read_gallery
from weatherbench.runs.record import CLEAR
from weatherbench.runs.store import GALLERY_DIRECTORY, Run
from weatherbench.utils.serialization import read_bytes

MAX_TOP_ENTRIES = 4
MAX_OVERVIEW_FAILURES = 3


@dataclass
class EmbeddedImages:
    """The gallery images of a page, deduplicated across runs and failure cases."""

    ids: dict[str, int] = field(default_factory=dict)  # by the file's base64 content

    def register_image(self, run: Run, image: GalleryImage) -> int:
        """Add the file of `image` in the gallery of `run` unless it is present, and return its id."""
        content = base64.b64encode(read_bytes(run.folder / GALLERY_DIRECTORY / image.file)).decode()
        return self.ids.setdefault(content, len(self.ids))


@dataclass(frozen=True)
class GroupView:
    """The template context for one group of runs."""

    group: RunGroup
    section: ReportSection
    charts: list[Chart]

    def get_top_entries(self) -> list[tuple[int, ReportEntry, TableCell]]:
        """Return the index, entry and overall score of the best uncontaminated entries, in descending order."""
        candidates = []
        for index, entry in enumerate(self.group.entries):
            cell = build_score_cell(*self.group.get_overall_score(entry))
            if not entry.is_contaminated and cell.value is not None:
                candidates.append((index, entry, cell))
        return sorted(candidates, key=lambda candidate: -(candidate[2].value or 0))[:MAX_TOP_ENTRIES]

    def get_confusion_tables(self) -> dict[str, list[ReportTable]]:
        """Return the confusion matrices by the label of their entry."""
        tables: dict[str, list[ReportTable]] = {}
        for table in self.section.tables:
            if table.kind == "confusion":
                tables.setdefault(self.group.entries[table.entry_indices[0]].label, []).append(table)
        return tables

    def read_galleries(self) -> list[tuple[ReportEntry, dict[str, list[FailureCase]]]]:
        """Return each entry that has a gallery, with its failure cases by tab name."""
        galleries = []
        for entry in (entry.runs[0] for entry in self.group.entries):
            if entry.run and (failures := read_gallery(entry.run)):
                galleries.append((entry, _group_failures_by_tab(failures, self.group.conditions)))
        return galleries


def _group_failures_by_tab(failures: list[FailureCase], conditions: Iterable[str]) -> dict[str, list[FailureCase]]:
    adverse_failures = [failure for failure in failures if failure.condition != CLEAR]
    worst_by_image: dict[str, FailureCase] = {}
    for failure in adverse_failures or failures:
        worst_by_image.setdefault(failure.id, failure)
    tabs = {"overview": list(worst_by_image.values())[:MAX_OVERVIEW_FAILURES]}
    for condition in conditions:
        if condition_failures := [failure for failure in failures if failure.condition == condition]:
            tabs[condition] = condition_failures
    return tabs


def format_html(
    groups: Sequence[RunGroup], sections: Sequence[ReportSection], show_intervals_initially: bool, title: str, note: str
) -> str:
    """Return the page for `groups` and their `sections`, headed by `title` and `note`.

    `show_intervals_initially` is the initial state of the confidence interval checkbox.
    """
    views = [GroupView(group, section, build_charts(group)) for group, section in zip(groups, sections, strict=True)]
    return render_template(
        "report.html",
        views=views,
        show_intervals=show_intervals_initially,
        title=title,
        note=note,
        images=EmbeddedImages(),
    )


def render_template(template_name: str, **context: object) -> str:
    """Render `template_name`, a path relative to reports/templates, with the variables in `context`."""
    return _get_environment().get_template(template_name).render(context)


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("weatherbench.reports")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        format_caption=format_caption,
        format_count=format_count,
        get_series_color=get_series_color,
        get_series_dashes=get_series_dashes,
        position_captions=position_captions,
        summarize_suite=summarize_suite,
        version=__version__,
        gallery_score_threshold=GALLERY_SCORE_THRESHOLD,
    )
    return environment

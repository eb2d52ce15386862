"""The table of an experiment: a row for each method, and the mean ± std over its seeds for each suite and condition."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from weatherbench.registry.protocols import SUB_METRICS
from weatherbench.reports.charts import BoxPlotPanel
from weatherbench.reports.dataframe import to_dataframe
from weatherbench.reports.formatting import format_count
from weatherbench.reports.group_notes import build_group_notes, build_group_warnings, summarize_group
from weatherbench.reports.groups import CONTAMINATION_MARK, RunGroup, group_runs
from weatherbench.reports.notes import MPC_EXPANSION
from weatherbench.reports.score_tables import append_std
from weatherbench.reports.tables import (
    ReportSection,
    ReportTable,
    TableCell,
    TableColumn,
    build_method_column,
    build_text_column,
)
from weatherbench.runs.relative_scores import get_adverse_conditions
from weatherbench.runs.seeds import get_component_seed, group_seeds
from weatherbench.runs.store import Run
from weatherbench.utils.formatting import MISSING_VALUE, format_decimal, format_percent

if TYPE_CHECKING:
    import pandas

MetricName = Literal["map50", "map75", "map50_95", "psnr", "ssim"]
PRIMARY_METRIC = "map50"
MPC_COLUMN = "mPC"
INCOMPARABLE_MARK = "§"
_QUALITY_METRICS = {"psnr": ("PSNR in dB", 2), "ssim": ("SSIM", 3)}  # the label and the decimal places
_HIGHLIGHTS: tuple[Literal["best", "second"], ...] = ("best", "second")


class ExperimentRow(NamedTuple):
    """One method at one grid point."""

    name: str  # unique, with the grid point
    method_name: str
    group: str
    grid_point: Mapping[str, Any]
    runs: dict[str, list[Run]]  # the seeds, by suite name


def format_grid_value(value: Any) -> str:
    """Return the grid value `value` as YAML would show it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


class ExperimentTable:
    """The scores in `metric` of `rows`. `columns` has the columns of each suite, in order; None selects all.

    `failed_rows` has the names of the rows that are omitted.
    """

    def __init__(
        self,
        rows: Sequence[ExperimentRow],
        columns: Mapping[str, Sequence[str] | None],
        metric: str,
        failed_rows: Sequence[str] = (),
    ) -> None:
        self.rows, self.metric, self._failed_rows = rows, metric, failed_rows
        self.runs = [run for row in rows for runs in row.runs.values() for run in runs]
        self._groups = {
            suite: group_runs(runs)
            for suite in columns
            if (runs := [run for row in rows for run in row.runs.get(suite, ())])
        }
        self._columns = [
            (suite, column)
            for suite, groups in self._groups.items()
            for column in columns[suite] or self._list_default_columns(groups[0])
        ]

    @cached_property
    def dataframe(self) -> "pandas.DataFrame":
        """The result of `to_dataframe`, with the experiment's names and a column for each grid key."""
        frame = to_dataframe(self.runs)
        owners = {
            str(run.folder): (row, suite) for row in self.rows for suite, runs in row.runs.items() for run in runs
        }
        frame["method"] = [owners[run][0].name for run in frame["run"]]
        frame["suite"] = [owners[run][1] for run in frame["run"]]
        for key in self._grid_keys:
            column = f"grid.{key}" if key in frame else key
            frame[column] = [owners[run][0].grid_point.get(key) for run in frame["run"]]
        return frame

    @property
    def labels(self) -> list[str]:
        """The name of each row, with its marks."""
        return [row.name + self._get_marks(row, list(row.runs)) for row in self.rows]

    @property
    def axis_label(self) -> str:
        """The name and unit of the metric."""
        if self.metric in _QUALITY_METRICS:
            return _QUALITY_METRICS[self.metric][0]
        names = [entry.label for entry in SUB_METRICS if entry.key == self.metric]
        names = names or list(dict.fromkeys(groups[0].metric_name for groups in self._groups.values()))
        return f"{' or '.join(names)} in percent"

    @property
    def column_groups(self) -> list[str]:
        """The suite of each column of the table; "" for a column without scores."""
        return [*("" for _ in self._build_key_columns()), *(suite for suite, _ in self._columns)]

    @property
    def row_group_starts(self) -> list[int]:
        """The index of the first row of each group."""
        return [index for index, row in enumerate(self.rows) if not index or row.group != self.rows[index - 1].group]

    def build_section(self, has_one_header_row: bool = True) -> ReportSection:
        """Return the table, with each suite's warnings and notes. With `has_one_header_row`, titles name the suite."""
        key_columns = list(self._build_key_columns())
        columns = key_columns.copy()
        for suite, column in self._columns:
            title = f"{suite}: {column}" if has_one_header_row and len(self._groups) > 1 else column
            columns.append(TableColumn(title, self._build_score_cells(suite, column)))
        caption = f"{self.axis_label}."
        if seed_counts := sorted({self._count_seeds(row) for row in self.rows} - {1}):
            caption += f" Mean ± sample standard deviation over {' or '.join(map(str, seed_counts))} seeds."
        if any(column == MPC_COLUMN for _, column in self._columns):
            caption += f" mPC, the {MPC_EXPANSION}, is the mean over the conditions other than clear."
        summary = [format_count(len(self.rows), "method"), format_count(len(self._groups), "suite")]
        notes = [
            f"{suite}: {note}"
            for suite, (group, *_) in self._groups.items()
            for note in (f"{', '.join(summarize_group(group))}.", *build_group_notes(group))
        ]
        table = ReportTable("experiment", caption, columns, key_column_count=len(key_columns))
        return ReportSection("Experiment", summary, list(self._iterate_warnings()), [table], notes)

    def build_box_plots(self) -> list[BoxPlotPanel]:
        """Return a panel for each score column, with the scores of each row's seeds."""
        scale = 1 if self.metric in _QUALITY_METRICS else 100
        return [
            BoxPlotPanel(
                f"{suite}\n{column}" if len(self._groups) > 1 else column,
                [
                    [scale * score for score in self._get_scores(row, suite, column)[1] if math.isfinite(score)]
                    for row in self.rows
                ],
            )
            for suite, column in self._columns
        ]

    @cached_property
    def _grid_keys(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row.grid_point))

    @cached_property
    def _statistics(self) -> dict[Any, dict[Any, Any]]:
        """The mean and the list of the seeds' scores, by row name, suite and column."""
        import pandas

        frame = self.dataframe
        mpc_scores = frame.drop_duplicates("run").assign(condition=MPC_COLUMN, score=frame["mpc"])
        scores = pandas.concat([frame.assign(score=frame[self.metric]), mpc_scores])
        seeds = scores.groupby(["method", "suite", "condition"])["score"]
        return pandas.DataFrame({"mean": seeds.mean(skipna=False), "scores": seeds.agg(list)}).to_dict("index")

    def _get_scores(self, row: ExperimentRow, suite: str, column: str) -> tuple[float | None, list[float]]:
        statistics = self._statistics.get((row.name, suite, column))
        if statistics is None or math.isnan(statistics["mean"]):
            return None, []
        return statistics["mean"], statistics["scores"]

    def _list_default_columns(self, group: RunGroup) -> list[str]:
        has_mpc = self.metric == PRIMARY_METRIC and len(get_adverse_conditions(group.reference_record)) > 1
        return [*group.conditions, MPC_COLUMN] if has_mpc else group.conditions

    def _count_seeds(self, row: ExperimentRow) -> int:
        return max(map(len, row.runs.values()))

    def _build_key_columns(self) -> Iterator[TableColumn]:
        groups = [row.group for row in self.rows]
        if any(groups):  # a group's name is on its first row only
            starts = self.row_group_starts
            yield build_text_column("group", [group if index in starts else "" for index, group in enumerate(groups)])
        yield build_method_column([row.method_name for row in self.rows])
        augmentations = list(map(_get_training_weather, self.rows))
        if "weather" not in self._grid_keys and len(set(augmentations) - {MISSING_VALUE}) > 1:
            yield build_text_column("training weather", augmentations)
        titles = [key.rpartition(".")[2] for key in self._grid_keys]
        for key, title in zip(self._grid_keys, titles, strict=True):
            values = [format_grid_value(row.grid_point.get(key, MISSING_VALUE)) for row in self.rows]
            yield build_text_column(title if titles.count(title) == 1 else key, values)
        seed_counts = list(map(self._count_seeds, self.rows))
        if len(set(seed_counts) - {1}) > 1:
            yield TableColumn("seeds", [TableCell(str(count), count) for count in seed_counts])

    def _build_score_cells(self, suite: str, column: str) -> list[TableCell]:
        """Return the cells of `column`, with the two best means highlighted. They are ranked as printed."""
        format_score = partial(_format_score, self.metric)
        scores = [self._get_scores(row, suite, column) for row in self.rows]
        marks = [self._get_marks(row, [suite]) for row in self.rows]
        ranked_means = {
            index: float(format_score(mean))
            for index, (mean, _) in enumerate(scores)
            if mean is not None and not marks[index]
        }
        top_means = sorted(set(ranked_means.values()), reverse=True)[: len(ranked_means) - 1]
        highlights: dict[float | None, Literal["best", "second"]] = dict(zip(top_means, _HIGHLIGHTS, strict=False))
        cells = []
        for index, (mean, seed_scores) in enumerate(scores):
            highlight = highlights.get(ranked_means.get(index))
            cell = append_std(TableCell(format_score(mean), mean, highlight=highlight), seed_scores, format_score)
            cells.append(cell if mean is None else replace(cell, text=cell.text + marks[index]))
        return cells

    def _get_marks(self, row: ExperimentRow, suites: Sequence[str]) -> str:
        """Return the marks of `row` on `suites`, each after a space. A marked score is never highlighted."""
        runs = [run for suite in suites for run in row.runs.get(suite, ())]
        comparable_directories = {
            seed.run.folder
            for suite in suites
            for entry in self._groups[suite][0].entries
            for seed in entry.runs
            if seed.run
        }
        marks = {
            CONTAMINATION_MARK: any(run.record.test_images_trained_on for run in runs),
            INCOMPARABLE_MARK: any(run.folder not in comparable_directories for run in runs),
        }
        return "".join(f" {mark}" for mark, applies in marks.items() if applies)

    def _iterate_warnings(self) -> Iterator[str]:
        yield from (f"{name} is omitted, since one of its jobs failed." for name in self._failed_rows)
        yield from dict.fromkeys(
            f"{run.record.method.name}: {stall}"
            for run in self.runs
            for component in run.record.method.components
            if (stall := component.config.get("stall"))
        )
        for suite, groups in self._groups.items():
            for group in groups:
                prefix = f"{suite} {INCOMPARABLE_MARK}" if group.separation_reason else suite
                yield from (f"{prefix}: {warning}" for warning in build_group_warnings(group))
        for row in self.rows:
            if any(len(group_seeds([run.record for run in runs])) > 1 for runs in row.runs.values()):
                yield f"{row.name}: The runs are not independent seeds of one method, so ± is not the spread of seeds."


def _format_score(metric: str, score: float | None) -> str:
    return format_decimal(score, _QUALITY_METRICS[metric][1]) if metric in _QUALITY_METRICS else format_percent(score)


def _get_training_weather(row: ExperimentRow) -> str:
    """Return the `weather` key that the first trained component of `row` was trained with."""
    components = next(iter(row.runs.values()))[0].record.method.components
    configs = (component.config for component in components if get_component_seed(component) is not None)
    return str(next(configs, {}).get("weather", MISSING_VALUE))

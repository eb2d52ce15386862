import csv
import io
import re
import shlex
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.reports import synthetic_runs
from weatherbench import UserError, report
from weatherbench.reports.groups import group_runs
from weatherbench.reports.score_tables import build_section
from weatherbench.runs.store import Run

SPECIAL_NAMES = [*synthetic_runs.NAMES_TO_ESCAPE, r"[x](y) *a* `b` &amp; \| ~~c~~ $d$ #{^}", "1. é--\x1b[2J\n中"]


def rename_run(run, name):
    return Run(Path(str(id(name))), replace(run.record, method=replace(run.record.method, name=name)))


def replace_clear_score(run, score, **changes):
    conditions = run.record.conditions | {"clear": replace(run.record.conditions["clear"], map50=score)}
    return Run(run.folder, replace(run.record, conditions=conditions, **changes))


def get_cells(runs, table_name, title):
    (group,) = group_runs(runs)
    table = next(table for table in build_section(group).tables if table.name == table_name)
    column = next(column for column in table.columns if column.title == title)
    return [(cell.text, cell.highlight) for cell in column.cells]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.1, 0.3, 0.2], [("10.0", None), ("30.0", "best"), ("20.0", "second")]),
        ([0.09, 1, 0.99999], [("9.0", "second"), ("100.0", "best"), ("100.0", "best")]),
        ([0, 0], [("0.0", None), ("0.0", None)]),
        ([0.5, None], [("50.0", None), ("-", None)]),
    ],
)
def test_two_best_printed_values_are_highlighted(runs, scores, expected):
    assert get_cells(list(map(replace_clear_score, runs, scores)), "mAP50", "clear") == expected


def test_contaminated_runs_are_never_highlighted(runs):
    compared_runs = [
        replace_clear_score(runs[0], 0.9, test_images_trained_on=3),
        replace_clear_score(runs[1], 0.5),
        replace_clear_score(runs[2], 0.4),
    ]
    assert get_cells(compared_runs, "mAP50", "clear") == [("90.0", None), ("50.0", "best"), ("40.0", "second")]
    assert "<script> †" in report(compared_runs)


def test_quality_is_compared_without_a_detector_and_the_lowest_error_is_best(evaluated_runs):
    assert get_cells(evaluated_runs, "MSE", "clear")[0] == ("0.00000", "best")
    assert get_cells(evaluated_runs, "PSNR", "clear")[0] == ("inf", "best")
    assert get_cells(evaluated_runs, "mAP50", "clear")[2] == ("-", None)
    assert "mAP" not in report(evaluated_runs[2])


def test_class_tables_match_the_records(runs):
    expected = [f"{100 * run.record.conditions['fog-low'].ap50['a|b']:.1f}" for run in runs]
    assert [text for text, _ in get_cells(runs, "fog-low", "a|b")] == expected


@pytest.mark.parametrize(
    ("suite", "options", "reason"),
    [
        ({"seed": 1}, {}, "differs in its seed"),
        ({"limit": 5}, {}, "5 in the other"),
        ({}, {"protocol": "voc"}, "protocols"),
    ],
)
def test_incomparable_runs_form_separate_groups(runs, open_foggy_suite, suite, options, reason):
    incomparable = synthetic_runs.score_synthetic_run(open_foggy_suite(**suite), "other", 0.9, "other", **options)
    for format in ("table", "md", "latex", "html"):
        assert re.search(f"Not comparable.*{reason}", report([runs[0], incomparable], format))
    assert "**" not in report([runs[0], incomparable], "md")
    assert {row["group"] for row in csv.DictReader(io.StringIO(report([runs[0], incomparable], "csv")))} == {"1", "2"}


def test_mpc_over_fewer_conditions_is_omitted(runs, open_foggy_suite):
    fewer = synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear", "fog-low"]), "fewer", 1, "fewer")
    assert fewer.record.mpc > runs[1].record.mpc
    assert [highlight for _, highlight in get_cells([fewer, *runs[:2]], "mAP50", "mPC")] == [None, "second", "best"]
    assert "Partial (for fewer): 2 of 3 conditions." in report([fewer, *runs[:2]])


def test_duplicate_method_names_are_disambiguated(runs):
    duplicates = [Run(run.folder, runs[0].record) for run in runs[:2]]
    assert get_cells(duplicates, "mAP50", "method") == [("<script> (0)", None), ("<script> (1)", None)]


@pytest.mark.parametrize("format", ["table", "md", "latex"])
def test_confidence_intervals_are_shown_only_on_request(runs, format):
    interval = "{:.1f} to {:.1f}".format(*(100 * end for end in runs[2].record.conditions["fog-low"].map50_ci))
    assert interval in report(runs, format, intervals=True)
    assert interval not in report(runs, format)


def test_markdown_renders_names_as_text(runs):
    text = report([rename_run(runs[index % 4], name) for index, name in enumerate(SPECIAL_NAMES)], "md")
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    assert set(re.findall(r"<(\w+)", html)) == {
        *("h2", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "strong", "ins")
    }
    cells = {unescape(cell) for cell in re.findall(r"<t[dh] [^>]*>(.*)</t[dh]>", html)}
    assert cells >= {*SPECIAL_NAMES[:-1], "1. é-- [2J 中"}
    assert f"<strong>{100 * runs[1].record.mpc:.1f}</strong>" in html


def test_csv_is_unrounded_and_escapes_formulas(runs):
    rows = list(csv.DictReader(io.StringIO(report(runs, "csv"))))
    assert [row["method"] for row in rows[::3]] == ["<script>", "'=1+1", "a|b", "50%_x"]
    result = runs[3].record.conditions["fog-high"]
    assert [float(rows[-1][key]) for key in ("map50", "map50_low", "ap50:=1+1", "mpc")] == [
        *(result.map50, result.map50_ci[0], result.ap50["=1+1"], runs[3].record.mpc)
    ]


def test_terminal_output_has_no_control_characters(runs):
    text = report([rename_run(runs[0], name) for name in SPECIAL_NAMES])
    assert "\x1b" not in text and all(name in text for name in SPECIAL_NAMES[:-1])


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_and_escapes_names(runs, evaluated_runs):
    report(
        [*(rename_run(runs[index % 4], name) for index, name in enumerate(SPECIAL_NAMES)), *evaluated_runs],
        out="t.tex",
        intervals=True,
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"], capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], text=True)
    for name in ("<script>", r"=1\+1", r"a\|b", "50%[_ ]x", r"\[x\]\(y\) \*a\*"):  # TeX renders an underscore as a rule
        assert re.search(rf"^ *{name} .*\d\.\d", text, re.MULTILINE), name
    assert "[U+4E2D]" in text


def test_cli_accepts_a_directory_of_runs_and_infers_the_format(cli, runs, data_directory):
    assert cli("report", data_directory / "runs").stdout == report(runs)
    assert cli("report", data_directory / "runs", "--table", "map", "--out", "new/t.md").stdout == ""
    assert Path("new/t.md").read_text().count("| method |") == 1


@pytest.mark.parametrize("name", ["r.txt", "r.md", "r.csv", "r.tex", "r.html"])
def test_only_an_earlier_report_is_overwritten(runs, name):
    report(runs[0], out=name)
    first = Path(name).read_text()
    report(runs[2], out=name)
    assert Path(name).read_text() != first
    user_text = "My paper\n" + first
    Path(name).write_text(user_text)
    with pytest.raises(UserError, match="is there already"):
        report(runs, out=name)
    assert Path(name).read_text() == user_text


def test_documented_examples_run(cli, open_foggy_suite):
    synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear"]), "mine", 0.5, "runs/mine")
    page = (synthetic_runs.REPOSITORY_ROOT / "docs/reports.md").read_text()
    for line in re.findall("^weatherbench (report .*)", page, re.MULTILINE):
        cli(*shlex.split(line, comments=True))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert all(Path(name).is_file() for name in ("report.html", "table.tex", "figures/conditions.pdf"))


def test_invalid_arguments_raise_user_errors(cli, runs):
    assert "is not a run" in cli("report", "nowhere", fails=True).stderr
    assert "Cannot tell the format" in cli("report", runs[0].folder, "--out", "r.docx", fails=True).stderr
    with pytest.raises(UserError, match="at least one run"):
        report([])
    with pytest.raises(UserError, match="Did you mean 'latex'"):
        report(runs, "late")


def test_reports_and_boards_need_neither_torch_nor_matplotlib(runs):
    script = (
        "import sys, weatherbench as w; w.report(sys.argv[1], 'html'); w.add_to_leaderboard(sys.argv[1]);"
        "w.verify_leaderboards(); w.build_leaderboards(); print({'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, runs[0].folder], text=True) == "set()\n"


def test_nested_runs_are_found_and_a_run_without_a_detector_does_not_hide_mpc(cli, kitti):
    suite = "--suite", "adverse", "--source", kitti
    cli("eval", *suite, "--detector", "tests.support:Blocks", "--conditions", "clear,fog-low", "--out", "runs/a/b")
    cli("eval", *suite, "--detector", "none", "--conditions", "clear,fog-mixed", "--out", "runs/quality")
    Path("runs/killed").mkdir()
    Path("runs/killed/unfinished.log").touch()
    result = cli("report", "runs", "--table", "map")
    assert "rPC" in result.stdout and "are left out" not in result.stdout and "killed is unfinished" in result.stderr

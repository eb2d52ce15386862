"""The error tables, the confusion matrices and the opening sentences of a report."""

import csv
import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from tests.reports import synthetic_runs
from tests.support import make_predictions
from weatherbench import UserError, report
from weatherbench.analysis.error_analysis import compute_errors
from weatherbench.analysis.multiple_comparisons import compute_quantile_ratio, is_significant_among
from weatherbench.metrics.protocols import find_protocol
from weatherbench.reports.error_tables import ErrorCache, build_confusion_tables, format_error_types
from weatherbench.reports.gains import compute_gains
from weatherbench.reports.groups import ReportEntry, RunGroup, collect_seed_estimates, group_runs
from weatherbench.runs.record import ConditionResult, Record, SuiteInfo
from weatherbench.runs.scores import score_record
from weatherbench.runs.store import RunLabels, write_run
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings, MethodInfo
from weatherbench.structures.samples import Annotation, Frame
from weatherbench.utils.formatting import format_interval
from weatherbench.utils.serialization import write_json

BOX, SHIFTED_BOX = (0, 0, 100, 100), (0, 0, 100, 30)
CARS = ["car"] * 100


def detect_first(count, name="car", box=BOX, start=0):
    return [(image, name, 0.9 - image / 1000, box) for image in range(start, start + count)]


def save_run(name, rows_by_condition, objects=CARS, preprocessor=None, effect="fog", **changes):
    """Save a run whose image i has one object of the class `objects[i]`. `objects` may be a dict by condition."""
    objects = objects if isinstance(objects, dict) else dict.fromkeys(rows_by_condition, objects)
    frames = {
        condition: [Frame(str(i), i, Size(200, 200), "", (Annotation(label, BOX),)) for i, label in enumerate(labels)]
        for condition, labels in objects.items()
    }
    classes = dict.fromkeys(["car", "bus", *(label for labels in objects.values() for label in labels)], ClassRule())
    labels = RunLabels(labelling=LabelMap(classes=classes), conditions={key: key for key in frames}, frames=frames)
    ground_truths = labels.build_ground_truths()
    predictions = {key: make_predictions(ground_truths[key], rows) for key, rows in rows_by_condition.items()}
    record = Record(
        method=MethodInfo(
            name=name,
            detector=ComponentInfo(name="detector", sha256="0"),
            preprocessor=preprocessor and ComponentInfo(name=preprocessor),
        ),
        suite=SuiteInfo(recipe="test", fingerprint=""),
        protocol=find_protocol("voc"),
        conditions={key: ConditionResult(images=len(frames[key]), fingerprint="", effect=effect) for key in frames},
        **changes,
    )
    Path(name).mkdir()
    return write_run(Path(name), score_record(record, ground_truths, predictions), labels, predictions)


def save_fog_run(name, detection_count, start=0, **options):
    preprocessor = None if name == "plain" else name
    return save_run(name, {"fog": detect_first(detection_count, start=start)}, preprocessor=preprocessor, **options)


def get_findings(runs):
    """Return the three sentences of the terminal report."""
    return report(runs).split("\n\n")[1].splitlines()


@pytest.fixture
def run():
    fog_rows = detect_first(50) + detect_first(30, "bus", start=50) + detect_first(10, box=SHIFTED_BOX, start=80)
    return save_run("plain", {"clear": detect_first(95), "fog": fog_rows})


def test_errors_and_confusions_come_from_the_saved_predictions(run):
    errors = compute_errors("plain")["fog"]
    assert {name: loss for name, loss in errors.lost_ap.items() if loss} == pytest.approx(
        {"missed": 50 / 90 - 0.5, "wrong_class": 0.3, "localization": 0.1}
    )
    assert (errors.missed_objects, errors.classes) == (10, ["car", "bus"])
    assert errors.confusion.tolist() == [[50, 30, 20], [0, 0, 0], [10, 0, 0]]
    assert compute_errors(run, min_score=0.8955)["fog"].confusion[0].tolist() == [5, 0, 95]
    assert re.search(r"\nfog +50\.0 +5\.6 +30\.0 +10\.0 +0\.0 +0\.0 +0\.0$", format_error_types(run))


@pytest.mark.parametrize("format", ["table", "md", "latex", "html"])
def test_each_format_has_the_sentences_and_both_tables(run, format):
    def list_words(text):
        return " ".join(re.findall(r"!?\d[\d.]*|[a-z]+", re.sub("<[^>]*>", " ", text)))

    mark = "" if format == "html" else "!"
    assert f"fog 50.0 5.6 {mark}30.0 10.0 0.0" in list_words(report(run, format, tables=["errors"]))
    assert f"car 50 {mark}30 20 bus 0 0 0 no object 10 0" in list_words(report(run, format, tables=["confusion"]))
    text = report(run, format)
    assert text.index("The worst condition for plain is fog") < text.index("in percent")
    assert ("Confusion matrix" in text) == (format == "html")


def test_csv_has_unrounded_losses_and_a_row_for_each_confusion(run):
    rows = list(csv.DictReader(io.StringIO(report(run, "csv", tables=["errors"]))))
    assert float(rows[1]["lost_ap:missed"]) == compute_errors(run)["fog"].lost_ap["missed"]
    rows = csv.DictReader(io.StringIO(report(run, "csv", tables=["confusion"])))
    assert [(row["ground_truth"], row["prediction"], row["count"]) for row in rows if row["condition"] == "fog"] == [
        *(("car", "car", "50"), ("car", "bus", "30"), ("car", "(not detected)", "20"), ("(no object)", "car", "10"))
    ]
    with pytest.raises(UserError, match="file of its own"):
        report(run, "csv", tables=["errors", "confusion"])
    with pytest.raises(UserError, match="CSV has no gain table"):
        report(run, "csv", tables=["gain"])


def test_many_classes_give_a_list_of_the_most_frequent_confusions():
    run = save_run("plain", {"fog": detect_first(3, "bus")}, ["car"] * 3 + [f"class{index}" for index in range(50)])
    rows = [line for line in report(run, "md", tables=["confusion"]).splitlines() if line.startswith("|")]
    assert (len(rows), rows[2]) == (22, "| car | bus | !3 |")


def test_only_the_terminal_marks_the_worst_score(run):
    assert re.search(r"plain +95\.0 +!50\.0", report(run, tables=["map"]))
    assert "!" not in report(run, "md", tables=["map"]).partition("\n")[2]


def test_one_run(run):
    assert get_findings(run) == [
        "The worst condition for plain is fog, at 50.0 mAP50, 45.0 points below clear.",
        "Its main error in fog is wrong classes, at a cost of 30.0 points (0.0 in clear).",
        "These runs test no preprocessor in front of a detector.",
    ]


def test_runs_without_predictions():
    runs = [save_fog_run("plain", 50), save_fog_run("clahe", 90)]
    for run in runs:
        shutil.rmtree(run.folder / "predictions")
    assert get_findings(runs) == [
        "plain scores 50.0 mAP50 in fog, its only scored condition.",
        "Its main error in fog is unknown, since the predictions are not saved.",
        "Whether a preprocessor helps is unknown, since the predictions are not saved.",
    ]
    assert format_error_types(runs[0]) == ""
    with pytest.raises(UserError, match="no saved predictions"):
        compute_errors(runs[0])
    for format in ("table", "csv"):
        with pytest.raises(UserError, match="no table of errors"):
            report(runs, format, tables=["errors"])


@pytest.mark.parametrize(
    ("counts", "options", "expected"),
    [
        ({"clear": 50, "fog": 90}, {}, r"is clear, at 50.0 mAP50\.$"),
        ({"rain": 50, "fog": 50}, {}, r"is rain \(tied with fog\), at 50.0 mAP50\.$"),
        ({"fog": 50, "clear": 50}, {}, r"is fog \(tied with clear\), at 50.0 mAP50, equal to clear\.$"),
        ({"rain": 50, "fog": 52, "snow": 90}, {}, "is rain, at 50.0 mAP50; fog is within that score's confidence"),
        ({"rain": 50, "fog": 52, "snow": 53}, {}, "; fog and snow are within"),
        ({"rain": 50, **dict.fromkeys("abcd", 52)}, {}, "; 4 other conditions are within"),
        (
            {"clear": 90, "fog": 50},
            {"effect": None},
            r"below clear \(unpaired scenes; 95% interval -5\d\.\d to -2\d\.\d\)",
        ),
        (
            {"clear": 50, "fog": 90},
            {"objects": {"clear": CARS, "fog": CARS + ["bus"] * 50}},
            "is fog, at 45.0 mAP50, 40.0 points above clear in the classes of both;.* clear is the worst",
        ),
    ],
)
def test_worst_condition(counts, options, expected):
    run = save_run("plain", {condition: detect_first(count) for condition, count in counts.items()}, **options)
    assert re.search(expected, get_findings(run)[0])


@pytest.mark.parametrize(
    ("rows", "objects", "expected"),
    [
        ([], CARS, "is missed objects, at a cost of 100.0 points."),
        (detect_first(100), CARS, "fixing one error type alone would not raise the score."),
        (detect_first(2, box=SHIFTED_BOX), CARS, "it misses 98% of the objects, and fixing one error type alone"),
        (detect_first(1, box=SHIFTED_BOX), CARS * 3, "it misses 99% of the objects"),
        (
            detect_first(60, box=SHIFTED_BOX),
            CARS,
            "and 100% of the objects are undetected at a score threshold of 0.25.",
        ),
        (detect_first(100), [*CARS, "bus"], "50.0 points; there are too few objects to measure bus."),
    ],
)
def test_main_error(rows, objects, expected):
    assert expected in get_findings(save_run("plain", {"fog": rows}, objects))[1]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"plain": 50, "a": 55}, "a significantly helps (+5.0 mAP50 over the detector alone)."),
        ({"plain": 50, "a": 70, "b": 90, "c": 51}, "(+40.0 mAP50 over the detector alone), and so does a."),
        ({"plain": 50, "a": 51, "b": 20}, "No preprocessor significantly helps: a gives +1.0 mAP50"),
        ({"plain": 50, "a": 20}, "No preprocessor significantly helps: a gives -30.0 mAP50"),
        ({"a": 50, "b": 90}, "unknown, since no run has saved predictions of the same detector alone"),
    ],
)
def test_preprocessor_verdict(counts, expected):
    assert expected in get_findings([save_fog_run(name, count) for name, count in counts.items()])[2]


def test_gain_that_is_significant_alone_does_not_survive_many_comparisons():
    runs = [save_fog_run("plain", 50), save_fog_run("a", 63, start=10)]  # finds 23 other objects, and loses 10
    assert get_findings(runs)[2].startswith("a significantly helps")
    runs += [save_fog_run(name, 50) for name in "bcdefghij"]
    runs.append(save_fog_run("k", 65, start=35))  # the largest gain, but it finds 50 other objects and loses 35
    assert get_findings(runs)[2] == (
        "No preprocessor significantly helps after correcting for 11 comparisons, "
        "but a may help (+13.0 mAP50 over the detector alone)."
    )
    table = report(runs, tables=["gain"])
    assert "helps" not in table and re.search(r"\na .* may help\n", table) and "significant alone, but" in table
    assert re.search(r"\nk .* \+15\.0 .* not significant\n", table)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([(63, 10)] * 5, "helps"),  # the same gain in each: the threshold is that of one comparison
        ([(50, 0)] * 5, "may help"),
        ([(5, 0)] * 5, "may help"),  # large losses do not lower the threshold for a gain
    ],
)
def test_correction_counts_the_discoveries_in_the_same_direction(others, expected):
    runs = [save_fog_run("plain", 50), save_fog_run("a", 63, start=10)]
    runs += [save_fog_run(f"other{index}", count, start) for index, (count, start) in enumerate(others)]
    assert compute_gains(group_runs(runs)[0])[0].verdict == expected


def test_verdict_on_several_conditions_is_about_their_mean():
    plain = save_run("plain", {"fog": detect_first(50), "rain": detect_first(50)})
    dehazed = save_run("a", {"fog": detect_first(80), "rain": detect_first(20)}, preprocessor="a")
    assert get_findings([plain, dehazed])[2].startswith("No preprocessor significantly helps on average")
    assert "‡ +30.0" in report([plain, dehazed], tables=["gain"])


def test_stated_score_threshold_is_the_one_in_effect():
    run = save_run("plain", {"fog": detect_first(60, box=SHIFTED_BOX)})
    method = replace(run.record.method, inference=InferenceSettings(conf=0.5))
    write_json(run.folder / "record.json", replace(run.record, method=method))
    assert "at a score threshold of 0.5." in get_findings("plain")[1]
    assert "at a score of 0.5 or more" in report("plain", tables=["confusion"])


def test_interval_bound_near_zero_keeps_its_sign():
    assert format_interval((-0.0002, 0.036), "+") == "-0.0 to +3.6"
    assert format_interval((-1e-17, 0.0002), "+") == "+0.0 to +0.0"


def test_sparse_classes_give_no_verdict_but_the_other_classes_can():
    objects = [*CARS, "bus"]
    sentence = get_findings([save_fog_run("plain", 50, objects=objects), save_fog_run("a", 80, objects=objects)])[2]
    assert re.fullmatch("There are too few objects.*; in the classes with enough objects, a helps.", sentence)


def test_weights_trained_on_test_images_never_help():
    runs = [save_fog_run("leaked", 99, test_images_trained_on=5), save_fog_run("plain", 50), save_fog_run("a", 50)]
    assert get_findings(runs[:2])[0].startswith("plain ")
    assert get_findings(runs[:2])[2].endswith("the weights were trained on test images.")
    assert re.fullmatch("No preprocessor .*; 1 more could not be compared.", get_findings(runs)[2])
    assert re.search(r"\nleaked † .* trained on test images\n", report(runs, tables=["gain"]))


def test_seeds_are_averaged_and_their_spread_weighs_more_among_many_comparisons():
    seeds = [group_runs([save_fog_run(f"a{count}", count)])[0].entries[0] for count in (55, 60, 65)]
    entry, cache = ReportEntry.from_seeds(seeds), ErrorCache()
    assert cache.get_lost_ap(entry, "fog")["missed"] == pytest.approx(0.4)
    (table,) = build_confusion_tables(RunGroup([entry]), cache)
    assert [cell.text for cell in table.rows[0]] == ["car", "180", "0", "120"]

    baseline = collect_seed_estimates(group_runs([save_fog_run("plain", 35)])[0].entries)
    assert is_significant_among(1, baseline, collect_seed_estimates(seeds))
    assert is_significant_among(8, baseline, collect_seed_estimates(seeds[1:2]))
    assert not is_significant_among(8, baseline, collect_seed_estimates(seeds))


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 4.5, 30, 5000])
@pytest.mark.parametrize("comparison_count", [1, 3, 40])
def test_quantile_ratio_equals_that_of_scipy(degrees_of_freedom, comparison_count):
    expected = np.divide(*stats.t.isf([0.025 / comparison_count, 0.025], degrees_of_freedom))
    assert compute_quantile_ratio(degrees_of_freedom, comparison_count) == pytest.approx(expected, rel=1e-4)


def test_documented_examples_run(cli, open_foggy_suite):
    synthetic_runs.score_synthetic_run(open_foggy_suite(), "mine", 0.5, "runs/mine")
    page = (synthetic_runs.REPOSITORY_ROOT / "docs/errors.md").read_text()
    for line in re.findall("^weatherbench (report .*)", page, re.MULTILINE):
        cli(*shlex.split(line, comments=True))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "'=1+1,'=1+1," in Path("confusion.csv").read_text()

"""Commands replace only their own unedited output."""

import csv
import io
import shutil
from pathlib import Path

import PIL.Image
import pytest
from PIL.PngImagePlugin import PngInfo

from tests.reports import synthetic_runs
from weatherbench import UserError, generate, open_suite, preview, report

REPORT_NAMES = ["r.txt", "r.md", "r.csv", "r.tex", "r.html"]


def convert_to_crlf(path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def assert_edit_is_preserved(path, write_output):
    edited = path.read_bytes() + b"addition\n"
    path.write_bytes(edited)
    with pytest.raises(UserError, match="was edited"):
        write_output()
    assert path.read_bytes() == edited


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_report_is_replaced_after_crlf_conversion_but_not_after_an_edit(runs, name):
    report(runs[0], out=name, tables=["map"])
    convert_to_crlf(Path(name))
    text = report(runs[2], out=name, tables=["map"])
    assert Path(name).read_text("utf-8").endswith(text)
    assert_edit_is_preserved(Path(name), lambda: report(runs[0], out=name, tables=["map"]))


def test_plots_are_replaced_unless_edited(open_foggy_suite):
    run = synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear"]), "method", 0.5, "run")
    report(run, plots="plots")
    for path in (Path("plots/conditions.pdf"), Path("plots/conditions.png")):
        original = path.read_bytes()
        assert_edit_is_preserved(path, lambda: report(run, plots="plots"))
        path.write_bytes(original)
    with PIL.Image.open("plots/conditions.png") as image:
        image.verify()


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg"])
def test_preview_is_replaced_unless_edited(open_foggy_suite, name):
    suite = open_foggy_suite(limit=2, conditions=["clear"])
    widths = []
    for frame_count in (1, 2):
        with PIL.Image.open(preview(suite, name, frame_count)) as image:
            widths.append(image.convert("RGB").width)
    assert widths[0] < widths[1]
    assert_edit_is_preserved(Path(name), lambda: preview(suite, name))


def test_preview_neither_replaces_nor_adds_a_data_set_image(data_directory):
    shutil.copytree(data_directory / "source", "source")
    suite, image_path = open_suite("clear", "source", limit=1), Path("source/images/005.png")
    original = image_path.read_bytes()
    with pytest.raises(UserError, match="is there already"):
        preview(suite, image_path)
    assert image_path.read_bytes() == original
    with pytest.raises(UserError, match="among the data set's images"):
        preview(suite, "source/images/new.png")
    with pytest.raises(UserError, match="among the data set's images"):
        preview(open_suite(generate("clear", "source", "suite", limit=1)), "suite/test/clear/images/new.png")


@pytest.mark.parametrize(
    "directory", ["source/images", "suite/test/clear/images", "yolo/images/train", "yolo/images/val/new", "flat/new"]
)
def test_plots_are_not_written_among_data_set_images(runs, data_directory, directory):
    shutil.copytree(data_directory / "source", "source")
    generate("clear", "source", "suite", limit=1)
    for path in ("yolo/images/train", "yolo/images/val", "yolo/labels"):
        Path(path).mkdir(parents=True)
    shutil.copytree("source/images", "flat")
    Path("flat/005.txt").touch()
    expected = set(Path().rglob("*"))
    with pytest.raises(UserError, match="among the data set's images"):
        report(runs[0], out="r.md", plots=directory)
    assert set(Path().rglob("*")) == expected


def test_plots_are_written_beside_unrelated_images(runs, data_directory):
    Path("paper/images").mkdir(parents=True)
    PIL.Image.new("RGB", (4, 4)).save("paper/images/005.png")
    shutil.copy(data_directory / "source/images/006.png", "paper")
    report(runs[0], plots="paper/images")
    assert Path("paper/images/severity.png").is_file()


def test_output_is_written_through_a_symlink(runs):
    Path("link.md").symlink_to("target.md")
    assert report(runs[0], out="link.md") == Path("target.md").read_text("utf-8")
    assert Path("link.md").is_symlink()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", "Written by weatherbench\n\nedit"),
        ("r.md", "<!-- Written by weatherbench -->\r\nedit"),
        ("r.tex", "% Written by weatherbench\nedit"),
        ("r.csv", "method,condition,group,suite,partial,test_images_trained_on,ap50:car\nedit"),
    ],
)
def test_legacy_report_is_backed_up(runs, name, content):
    Path(name).write_bytes(content.encode())
    Path(f"{name}.bak").write_text("user backup")
    assert report(runs[0], out=name) in Path(name).read_text("utf-8")
    assert Path(f"{name}.bak1").read_bytes() == content.encode()
    assert Path(f"{name}.bak").read_text() == "user backup"


def test_legacy_plot_is_backed_up(open_foggy_suite):
    Path("plots").mkdir()
    (metadata := PngInfo()).add_text("Software", "Written by weatherbench")
    PIL.Image.new("RGB", (4, 4)).save("plots/conditions.png", pnginfo=metadata)
    original = Path("plots/conditions.png").read_bytes()
    report(
        synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear"]), "method", 0.5, "run"), plots="plots"
    )
    assert Path("plots/conditions.png.bak").read_bytes() == original


def test_csv_without_its_checksum_column_is_not_a_legacy_report(runs):
    with Path("r.csv").open("w") as stream:
        csv.writer(stream).writerows(row[:-1] for row in csv.reader(io.StringIO(report(runs[0], "csv"))))
    with pytest.raises(UserError, match="has no weatherbench checksum"):
        report(runs[0], out="r.csv")

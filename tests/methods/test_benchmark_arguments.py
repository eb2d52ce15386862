"""Validation of the paths that the benchmark scripts read."""

import sys

import pytest

from benchmarks import speed


def run_speed_benchmark(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["speed", *map(str, arguments)])
    speed.main()


def test_missing_paths_are_reported_only_for_selected_sections(monkeypatch, tmp_path):
    missing_path = tmp_path / "missing"
    with pytest.raises(SystemExit) as raised:
        run_speed_benchmark(monkeypatch, "voc", "--voc", missing_path, "--kitti", missing_path)
    assert raised.value.code == f"--voc: {missing_path} does not exist. Pass the path of the Pascal VOC directory."


def test_missing_imgaug_python_is_reported(monkeypatch, tmp_path):
    existing_paths = ("--kitti", tmp_path, "--imgaug-script", __file__)
    with pytest.raises(SystemExit, match=r"^--imgaug-python: .*missing is not an executable"):
        run_speed_benchmark(monkeypatch, "effects", *existing_paths, "--imgaug-python", tmp_path / "missing")


def test_unknown_section_error_lists_the_sections(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_speed_benchmark(monkeypatch, "kiti")
    assert "SECTION must be one of kitti, effects" in capsys.readouterr().err

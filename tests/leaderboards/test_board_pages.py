"""Stored board pages: their order and size, verification across versions, and replacement."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.reports.synthetic_runs import REPOSITORY_ROOT
from tests.reports.test_overwriting import assert_edit_is_preserved, convert_to_crlf
from weatherbench import add_to_leaderboard, build_leaderboards, verify_leaderboards
from weatherbench.leaderboards import submission
from weatherbench.leaderboards.provenance import format_ranks
from weatherbench.utils.generated_files import sign_text

BOARD_PAGE = Path("leaderboards/foggy/README.md")
COMMITTED_BOARDS = REPOSITORY_ROOT / "leaderboards"
MAX_BOARDS_BYTES = 60_000_000


def copy_layout_1_board():
    """Copy `dawn-fog-sample`, a board of real weather whose page version 0.1.0 wrote."""
    shutil.copytree(Path(__file__).with_name("layout-1"), "leaderboards")


def test_committed_boards_fit_the_size_limit():
    assert sum(path.stat().st_size for path in COMMITTED_BOARDS.rglob("*") if path.is_file()) < MAX_BOARDS_BYTES


def test_page_of_layout_1_verifies_unless_it_is_edited_or_stale():
    copy_layout_1_board()
    path = Path("leaderboards/dawn-fog-sample/README.md")
    page = path.read_text("utf-8")
    assert verify_leaderboards() == []
    for edited_page in (
        page.replace("Ranked by", "Sorted by"),
        sign_text(page.replace("| bpw-erup-seed-1 | 14.2 |", "| bpw-erup-seed-1 | 14.3 |", 1)),
        sign_text(re.sub(r".*\| fog-gdip \|.*\n", "", page)),
    ):
        path.write_text(edited_page, "utf-8")
        assert "is not what the rows give" in verify_leaderboards()[0]
    path.write_text(page, "utf-8")
    shutil.rmtree("leaderboards/dawn-fog-sample/rows/fog-gdip")
    assert "is not what the rows give" in verify_leaderboards()[0]


def test_index_starts_with_real_weather_and_lists_empty_boards_apart(runs):
    copy_layout_1_board()
    shutil.copytree(COMMITTED_BOARDS / "kitti-adverse", "leaderboards/kitti-adverse")
    add_to_leaderboard(runs[0], "a-synthetic")
    index = Path("leaderboards/README.md").read_text("utf-8")
    site_index = build_leaderboards().read_text("utf-8").split("<main")[1]
    assert Path("leaderboards/README.md").read_text("utf-8") == index  # `add` does not load the other boards
    for page in (index, site_index):
        names = ["dawn-fog-sample", "a-synthetic", "Open for submissions", "kitti-adverse"]
        assert sorted(names, key=page.index) == names
    real_page = Path("leaderboards/dawn-fog-sample/README.md").read_text("utf-8")
    assert "Ranked by mAP50" in real_page and "| mPC |" not in real_page  # it has one condition


@pytest.mark.parametrize(("ranks", "expected"), [([], "-"), ([2, 1, 1], "1, 2"), ([1, 3, 4, 5, 7, 8], "1, 3–5, 7, 8")])
def test_consecutive_ranks_are_a_range(ranks, expected):
    assert format_ranks(ranks) == expected


def test_board_in_a_crlf_clone_verifies_and_takes_a_row(runs):
    add_to_leaderboard(runs[0], boards="origin")
    shutil.copytree("origin", "leaderboards")
    for path in Path("leaderboards").rglob("README.md"):
        convert_to_crlf(path)
    assert verify_leaderboards() == []
    add_to_leaderboard(runs[1])
    assert verify_leaderboards() == []
    assert not list(Path("leaderboards").rglob("*.bak"))


def test_legacy_board_page_verifies_by_its_scores(runs):
    add_to_leaderboard(runs[:2])
    legacy = re.sub(r", weatherbench-checksum:\w+|<!-- layout.*\n|\| objects .*\n", "", BOARD_PAGE.read_text("utf-8"))
    BOARD_PAGE.write_text(legacy.replace(f"{100 * runs[1].record.mpc:.1f}", "99.9", 1), "utf-8")
    assert "is not what the rows give" in verify_leaderboards()[0]
    BOARD_PAGE.write_text(legacy, "utf-8")
    assert verify_leaderboards() == []
    add_to_leaderboard(runs[2])
    assert BOARD_PAGE.with_name("README.md.bak").read_text("utf-8") == legacy


def test_edited_site_page_is_preserved(runs):
    add_to_leaderboard(runs[0])
    assert_edit_is_preserved(build_leaderboards(), build_leaderboards)


def test_concurrent_adds_keep_both_rows(runs, monkeypatch):
    add_to_leaderboard(runs[0])
    barrier, write_pages = threading.Barrier(2), submission.write_generated_files

    def write_after_both_have_read(files):
        with suppress(threading.BrokenBarrierError):  # under the lock, the other thread cannot arrive
            barrier.wait(timeout=0.5)
        write_pages(files)

    monkeypatch.setattr(submission, "write_generated_files", write_after_both_have_read)
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(lambda run, name: add_to_leaderboard(run, name=name), runs[1:3], ["m", "M"]))
    assert {directories[0].name for directories in results} == {"m", "m-2"}
    assert verify_leaderboards() == []

"""The report and the site in a real browser."""

import re
from pathlib import Path

import pytest

import weatherbench
from tests.reports import synthetic_runs
from tests.reports.browser import CHROMIUM_PATH, DESKTOP_WIDTH, PHONE_WIDTH, Browser

pytestmark = [
    pytest.mark.skipif(CHROMIUM_PATH is None, reason="needs Chromium on PATH"),
    pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH]),
]
FIRST_TABLE = "main > section:first-of-type"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    instance = Browser(tmp_path_factory.mktemp("profile"))
    yield instance
    instance.close()


def assert_page_is_valid(browser, width):
    assert browser.evaluate_script("document.documentElement.scrollWidth") == width
    assert browser.evaluate_script("document.scripts.length") == 1
    assert browser.get_errors() == []


def test_report_sorts_rows_and_escapes_names(browser, runs, width):
    weatherbench.report(runs, out="r.html", title="</title><script>", note="<script>")
    browser.open_page(Path("r.html"), width)
    name_selector = f"{FIRST_TABLE} tbody th"
    assert (
        browser.get_texts(name_selector) == browser.get_texts(".severity .legend li") == synthetic_runs.NAMES_TO_ESCAPE
    )
    assert browser.get_texts("h1") == ["</title><script>"]
    assert set(browser.get_texts("thead th")) >= set(synthetic_runs.NAMES_TO_ESCAPE)

    ascending_names = [run.record.method.name for run in sorted(runs, key=lambda run: run.record.mpc)]
    browser.click("thead button", "mPC")
    assert browser.get_texts(name_selector) == ascending_names[::-1]
    browser.click("thead button", "mPC")
    assert browser.get_texts(name_selector) == ascending_names

    lowest_score = min(result.map50 for run in runs for result in run.record.conditions.values())
    assert browser.get_texts(f"{FIRST_TABLE} td.worst span") == [f"{100 * lowest_score:.1f}"]
    assert len(browser.get_texts(".findings p")) == 3

    assert browser.get_texts("td small") == []
    browser.click("label", "95% confidence intervals")
    assert len(browser.get_texts(f"{FIRST_TABLE} td small")) == 4 * 4
    assert_page_is_valid(browser, width)


def test_tabs_switch_galleries_and_missing_values_sort_last(browser, evaluated_runs, width):
    weatherbench.report(evaluated_runs, out="r.html")
    browser.open_page(Path("r.html"), width)
    for _ in range(2):
        browser.click("thead button", "fog-low")
        assert browser.get_texts(f"{FIRST_TABLE} tbody th")[-1] == "clahe"

    browser.click(".gallery [role=tab]", "fog-high")
    assert browser.get_texts(".images b") == ["clear", "degraded"] * 2
    browser.click(".gallery [role=tab]", "_$x^$ <b>")
    assert browser.get_texts(".images b") == ["clear", "degraded", "preprocessed"] * 2
    assert browser.get_texts(".images rect.false-negative") == list(("Car", "Pedestrian", "Cyclist") * 2)
    assert any(re.fullmatch(r"Car \d\.\d\d", text) for text in browser.get_texts(".images text.true-positive"))
    assert browser.evaluate_script(
        "[...document.querySelectorAll('use')].every(use => document.querySelector(use.href.baseVal))"
    )
    assert_page_is_valid(browser, width)


def test_site_links_resolve_and_ranking_sorts(browser, runs, width):
    weatherbench.add_to_leaderboard(runs)
    site = weatherbench.build_leaderboards().parent
    for page in ("index", "quoted", "board-foggy"):
        browser.open_page(site / f"{page}.html", width)
        links = browser.evaluate_script("[...document.links].map(link => link.getAttribute('href'))")
        assert links and all((site / link).is_file() for link in links)
        assert ("49.81" in browser.get_texts("td")) == (page == "quoted")
        assert_page_is_valid(browser, width)
    ranked = browser.get_texts(".ranking tbody th")
    assert (ranked[0], ranked[-1]) == ("=1+1", "<script>")
    for _ in range(2):
        browser.click(".ranking thead button", "mPC")
    assert browser.get_texts(".ranking tbody th") == ranked[::-1]

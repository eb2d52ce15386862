"""The table of the change from clear, for conditions that show other scenes."""

import re

from tests.runs.test_unpaired_change import WEATHERS, write_results
from weatherbench import report, score


def test_report_gives_the_unpaired_change_with_its_interval():
    labels, results = write_results(WEATHERS)
    score(labels, results, protocol="voc", group_by="weather", out="run")
    page = report("run", "md", intervals=True)
    assert re.search(r"Unpaired: .*\n\n\| method \| rain \|\n.*\n.* \| -40\.0 \(-4\d\.\d to -3\d\.\d\) \|", page)


def test_synthetic_conditions_have_no_unpaired_table(runs):
    assert "Unpaired" not in report(runs, "md", tables=["map"])

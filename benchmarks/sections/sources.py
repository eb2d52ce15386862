"""Time opening a source in a new process with its file index, against opening it with an empty index.

Imports are not timed. Files that changed in the last minute, or are on an unsupported file system, are not indexed.
"""

import sys
from pathlib import Path
from statistics import median

from benchmarks.measurement import BenchmarkInputs, format_ratio_row, print_ratios, run_command
from weatherbench.datasets.discovery import find_source
from weatherbench.datasets.file_index import clear_index

REPEAT_COUNT = 3
OPEN_SCRIPT = """
import sys, time
from weatherbench import open_suite

start_time = time.perf_counter()
plan = open_suite(sys.argv[1], sys.argv[2], split=sys.argv[3]).plan
print(time.perf_counter() - start_time, sum(map(len, plan.frames.values())), plan.compute_fingerprint())
"""


def measure_source(recipe: str, directory: Path) -> list[str]:
    """Return the table row of `recipe` on the training split in `directory`, or on its test split if it has none."""
    split = "train" if "train" in find_source(directory).splits else "test"
    first_durations: list[float] = []
    indexed_durations: list[float] = []
    fingerprints = set()
    for _ in range(REPEAT_COUNT):
        clear_index()
        for durations in (first_durations, indexed_durations):
            output = run_command(sys.executable, "-c", OPEN_SCRIPT, recipe, directory, split).stdout
            seconds, image_count, fingerprint = output.split()
            durations.append(float(seconds))
            fingerprints.add(fingerprint)
    if len(fingerprints) > 1:
        sys.exit(f"The index changed the fingerprint of {recipe} on {directory}.")
    job = f"Open `{recipe}` again, {int(image_count):,} {split} images"
    return format_ratio_row(job, median(indexed_durations), "Its first open", median(first_durations))


def run_section(inputs: BenchmarkInputs) -> None:
    sources = {"voc-adverse": inputs.voc_directory, "kitti-adverse": inputs.kitti_directory}
    print_ratios(measure_source(recipe, directory) for recipe, directory in sources.items())

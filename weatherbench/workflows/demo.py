"""`demo`: runs the whole pipeline on the synthetic streets, with the packaged weights."""

from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.evaluation.evaluator import evaluate_all
from weatherbench.methods.checkpoints import CHECKPOINT_SUFFIX
from weatherbench.methods.factory import load_method
from weatherbench.registry.datasets import STREETS_RECIPE, get_download
from weatherbench.registry.resources import PACKAGED_WEIGHTS_DIRECTORY
from weatherbench.reports.document import report
from weatherbench.runs.store import DEFAULT_RUNS_DIRECTORY, Run
from weatherbench.suites.factory import open_suite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.generated_files import check_replaceable
from weatherbench.utils.paths import is_empty_directory
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_bytes

DEMO_METHODS = ("yolov3", "wunet", "erup", "gdip")  # the baseline detector, and three preprocessors for it
DEMO_WEIGHTS_DIRECTORY = PACKAGED_WEIGHTS_DIRECTORY / STREETS_RECIPE
REPORT_FILE = "report.html"
REPORT_TITLE = "Detection in bad weather, on synthetic streets"
LEGACY_REPORT_TITLE = "Detection in bad weather, on drawn streets"
MARKER_FILE = ".weatherbench-demo"
DISCLAIMER = (
    "These scenes are synthetic, not photographed, and the networks are small ones trained on them for "
    "minutes.\nThe scores say nothing about real roads."
)
NEXT_STEPS = f"""Next, real data. Fetch KITTI ({get_download("kitti").formatted_size}) and put it in the same weather:
  weatherbench generate kitti-adverse --download
Or do that to your own labeled images:
  weatherbench generate adverse --source DIR"""


def demo(out: str | Path | None = None) -> list[Run]:
    """Evaluate the packaged methods on a CPU, print their table, and return their runs.

    The runs and an HTML report are written to the directory `out`, which defaults to runs/demo.
    """
    output_directory = Path(out) if out else DEFAULT_RUNS_DIRECTORY / "demo"
    if not (is_empty_directory(output_directory) or _is_demo_directory(output_directory)):
        raise UserError(
            f"{output_directory} holds files that are not the demo's. Choose a new or empty directory for --out."
        )
    check_replaceable(output_directory / REPORT_FILE)
    write_atomic(output_directory / MARKER_FILE, "")
    logger.info("Scoring %s, with the packaged weights, on %s.", ", ".join(DEMO_METHODS), STREETS_RECIPE)
    methods = [
        load_method(weights=DEMO_WEIGHTS_DIRECTORY / f"{name}{CHECKPOINT_SUFFIX}", device="cpu")
        for name in DEMO_METHODS
    ]
    runs = evaluate_all(open_suite(STREETS_RECIPE), methods, out=output_directory)
    report(runs, "html", output_directory / REPORT_FILE, title=REPORT_TITLE, note=DISCLAIMER)
    print(report(runs, "table", tables=["map"]))
    print(f"{DISCLAIMER}\n\nOpen the report: {(output_directory / REPORT_FILE).resolve().as_uri()}\n\n{NEXT_STEPS}")
    return runs


def _is_demo_directory(directory: Path) -> bool:
    """Earlier versions wrote no `MARKER_FILE`, so their directories are recognized by the report's title."""
    report_path = directory / REPORT_FILE
    return (directory / MARKER_FILE).exists() or (
        report_path.is_file() and LEGACY_REPORT_TITLE.encode() in read_bytes(report_path)
    )

"""Prints the tables of the findings from the boards. It needs no data, because the rows store their matches.

python -m tools.check_findings
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measurement import print_table
from weatherbench.analysis.comparison import PairedDifference
from weatherbench.leaderboards.board import ROWS_DIRECTORY
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.runs.scores import estimate_mpc
from weatherbench.utils.formatting import format_interval, format_percent

BOARDS_DIRECTORY = Path(__file__).parents[1] / "leaderboards"
KITTI_CLAIMS = [
    ("RGB over HSV", "wunet", "wunet-hsv"),
    ("The same, on crops", "wunet-crops", "wunet-hsv-crops"),
    ("Whole images over crops", "wunet", "wunet-crops"),
    ("The same, in HSV", "wunet-hsv", "wunet-hsv-crops"),
    ("WUNet over fine-tuning", "wunet", "yolov8n-weather"),
    ("`wunet-fast` over fine-tuning", "wunet-fast", "yolov8n-weather"),
    ("`wunet-fast` over WUNet", "wunet-fast", "wunet"),
    ("ERUP over GDIP", "erup", "gdip"),
    ("ERUP over the dark channel", "erup", "dark-channel"),
]
VOC_BASE = "packaged-yolov3"
VOC_CLAIMS = [
    ("ERUP over the base", f"erup-+-{VOC_BASE}", VOC_BASE),
    ("ERUP over `stretch`", f"erup-+-{VOC_BASE}", f"stretch-+-{VOC_BASE}"),
    ("ERUP over GDIP", f"erup-+-{VOC_BASE}", f"gdip-+-{VOC_BASE}"),
    ("ERUP over IA-YOLO", f"erup-+-{VOC_BASE}", f"ia-yolo-+-{VOC_BASE}"),
    ("Fine-tuning over the base", "fine-tuned", VOC_BASE),
    ("End-to-end ERUP over fine-tuning", "erup", "fine-tuned"),
    ("DSNet over fine-tuning", "dsnet", "fine-tuned"),
    ("DAYOLO over the base", "dayolo", VOC_BASE),
    ("DAYOLO over fine-tuning", "dayolo", "fine-tuned"),
]


def read_board_estimates(board: str) -> dict[str, dict[str, BootstrapEstimate]]:
    """Return the estimates of the board named `board`, by row and condition."""
    return {
        path.name: LeaderboardRow.read(path).recomputed[1]
        for path in sorted((BOARDS_DIRECTORY / board / ROWS_DIRECTORY).iterdir())
    }


def list_seed_rows(row: str) -> list[str]:
    return [row, f"{row}-seed-1", f"{row}-seed-2"]


def compute_range(seeds: Sequence[BootstrapEstimate]) -> float:
    return max(estimate.value for estimate in seeds) - min(estimate.value for estimate in seeds)


def format_estimate(estimate: BootstrapEstimate) -> str:
    return f"{format_percent(estimate.value)} ({format_interval(estimate.compute_interval(highest=10))})"


def format_difference(
    candidate: BootstrapEstimate,
    baseline: BootstrapEstimate,
    seed_range: float,
    other_seeds: Sequence[BootstrapEstimate] = (),
) -> str:
    """Format `candidate` minus `baseline`, with its paired confidence interval.

    It is bold if it exceeds `seed_range` and is significant, also for each of the candidate's `other_seeds`.
    """
    comparisons = [PairedDifference.from_estimates(baseline, estimate) for estimate in (candidate, *other_seeds)]
    difference, interval = comparisons[0].difference, comparisons[0].interval
    text = format_percent(difference, "+")
    if abs(difference) > seed_range and all(comparison.significant for comparison in comparisons):
        text = f"**{text}**"
    return f"{text} ({format_interval(interval, '+')})"


def print_kitti_findings() -> None:
    rows, conditions = read_board_estimates("kitti-sample"), ("fog-high", "rain-high", "snow-high", "clear")
    mpc_by_row, clear_baseline = {name: estimate_mpc(scores) for name, scores in rows.items()}, rows["none"]["clear"]
    print_table(
        ["Row", "Nine conditions", *(f"`{key}`" for key in conditions)],
        (
            [
                f"`{name}`",
                format_estimate(mpc_by_row[name] / clear_baseline),
                *(format_percent((rows[name][key] / clear_baseline).value) for key in conditions),
            ]
            for name in sorted(rows, key=lambda name: -mpc_by_row[name].value)
        ),
    )
    seeds = [mpc_by_row[name] for name in list_seed_rows("wunet")]
    print(f"\nmPC of wunet's seeds: {', '.join(format_percent(estimate.value) for estimate in seeds)}.")
    print_table(
        ["Claim", "Gap in mPC"],
        (
            [claim, format_difference(mpc_by_row[candidate], mpc_by_row[baseline], compute_range(seeds))]
            for claim, candidate, baseline in KITTI_CLAIMS
        ),
    )


def print_voc_findings() -> None:
    rows = read_board_estimates("voc-adverse")
    keys, seeds = list(rows[VOC_BASE]), list_seed_rows("erup")
    seed_range = {key: compute_range([rows[name][key] for name in seeds]) for key in keys}
    header = [f"`{key}`" for key in keys]

    def format_differences(candidate: str, baseline: str) -> Iterator[str]:
        other_seeds = seeds[1:] if candidate == seeds[0] else []
        return (
            format_difference(
                rows[candidate][key], rows[baseline][key], seed_range[key], [rows[name][key] for name in other_seeds]
            )
            for key in keys
        )

    range_row = ["The spread of ERUP's three seeds", *map(format_percent, seed_range.values())]
    print_table(
        ["Claim", *header],
        [*([claim, *format_differences(candidate, baseline)] for claim, candidate, baseline in VOC_CLAIMS), range_row],
    )


if __name__ == "__main__":
    print_kitti_findings()
    print_voc_findings()

"""The losses and validation results of a training run, and their table and plot."""

import csv
import io
from pathlib import Path

import numpy as np
from msgspec import Struct, field

from weatherbench.utils.atomic_write import write_atomic

MAX_CURVE_POINTS = 200


class TrainingHistory(Struct):
    """The progress of a run. It is stored in the resume state, under the names that `field` gives."""

    step: int = 0
    seconds: float = 0.0
    losses: dict[str, list[float]] = field(default_factory=dict)  # by loss term, one value per step
    val_metrics: dict[int, float | None] = field(default_factory=dict, name="checks")  # by step; None if undefined
    last_val_progress: float = field(default=0.0, name="checked_share")
    best_step: int | None = field(default=None, name="picked")
    identity_distances: dict[int, float] = field(default_factory=dict)  # of the preprocessor, by validation step
    dead_steps: int = 0  # consecutive steps in which almost no gradient reached the preprocessor
    untrained_loss: float | None = None  # the validation loss before the first step, if the run must improve on it
    stall: str = ""  # the first result of `health.find_stall`
    tracker_id: str = ""  # of the run in Weights & Biases

    @property
    def best_metric(self) -> float | None:
        """The validation metric at `best_step`."""
        return self.val_metrics[self.best_step] if self.best_step else None

    def record_losses(self, loss_terms: dict[str, float]) -> None:
        """Append the `loss_terms` of one step."""
        for name, value in loss_terms.items():
            self.losses.setdefault(name, []).append(value)

    def compute_recent_loss(self) -> float:
        """Return the mean total loss since the previous validation."""
        previous_step = max((step for step in self.val_metrics if step < self.step), default=0)
        return float(sum(np.mean(values[previous_step:]) for values in self.losses.values()))


def write_loss_table(path: Path, history: TrainingHistory, metric_name: str) -> None:
    """Write `history` to the CSV file `path`, one row per step. `metric_name` names the validation column."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["step", "loss", *history.losses, f"held_out_{metric_name}", "identity_distance"])
    for step, terms in enumerate(zip(*history.losses.values(), strict=True), 1):
        losses = [f"{value:.6g}" for value in (sum(terms), *terms)]
        writer.writerow([step, *losses, history.val_metrics.get(step), history.identity_distances.get(step)])
    write_atomic(path, buffer.getvalue())


def plot_loss_curves(path: Path, history: TrainingHistory, metric_name: str) -> None:
    """Plot the loss terms of `history` and its validation metric `metric_name` to the PNG file `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, wspace=0.25)
    loss_axes, val_axes = figure.subplots(1, 2, sharex=True)
    step_bins = np.array_split(np.arange(history.step), min(history.step, MAX_CURVE_POINTS))
    last_steps = [indices[-1] + 1 for indices in step_bins]
    for name, values in history.losses.items():
        losses = np.array(values)
        loss_axes.plot(last_steps, [losses[indices].mean() for indices in step_bins], label=name)
    loss_axes.set(title="Training loss", xlabel="Step", ylim=(min(0, loss_axes.get_ylim()[0]), None))
    loss_axes.legend()
    val_axes.plot(list(history.val_metrics), np.array(list(history.val_metrics.values()), float), marker="o")
    val_axes.set(title=f"Validation {metric_name}", xlabel="Step")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    write_atomic(path, buffer.getvalue())

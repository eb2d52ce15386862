"""Logs a run to TensorBoard or Weights & Biases, through Accelerate's trackers."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from accelerate.tracking import GeneralTracker, TensorBoardTracker, WandBTracker

from weatherbench.errors import UserError, get_by_name, import_extra
from weatherbench.training.history import TrainingHistory

TrackerName = Literal["tensorboard", "wandb"]
type MetricLogger = Callable[[dict[str, float], int], None]  # takes values by name, and the step


def check_tracker(name: str) -> None:
    """Raise UserError unless `name` is a tracker whose library is installed."""
    get_by_name("tracker", name, dict.fromkeys(get_args(TrackerName)))
    import_extra(name, name)


@contextmanager
def open_tracker(
    name: TrackerName | None, directory: Path, settings: Mapping[str, Any], history: TrainingHistory
) -> Iterator[MetricLogger]:
    """Yield a function that logs to the tracker `name`, or with None does nothing.

    Args:
        name: The tracker.
        directory: The run's directory, which receives the tracker's files in a subdirectory `name`.
        settings: The hyperparameters to record, with the method's `name`.
        history: The progress so far. A resumed run continues its curves.
    """
    if name is None:
        yield lambda values, step: None
        return
    tracker: GeneralTracker
    if name == "tensorboard":
        tracker = TensorBoardTracker(name, directory, purge_step=history.step + 1)
    else:
        history.tracker_id = history.tracker_id or secrets.token_hex(8)
        project = os.environ.get("WANDB_PROJECT", "weatherbench")
        tracker = WandBTracker(project, name=settings["name"], id=history.tracker_id, resume="allow", dir=directory)
    try:
        tracker.start()
    except Exception as error:  # such as a missing login
        raise UserError(f"Cannot start the tracker {name}: {error}") from error
    try:
        # TensorBoard accepts only scalars and strings.
        tracker.store_init_configuration(
            {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
        )
        yield tracker.log
    finally:
        tracker.finish()

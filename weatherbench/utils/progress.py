"""The logger and progress bars, on stderr. Callers print results on stdout."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

logger = logging.getLogger("weatherbench")

LOG_INTERVAL_SECONDS = 20


@contextmanager
def track_progress(label: str, total: int, initial_count: int = 0) -> Iterator[Callable[[int], None]]:
    """Show progress named `label` from `initial_count` to `total`, and yield the function `advance(count)`.

    A terminal gets a progress bar, and a log file a periodic line.
    """
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total, completed=initial_count)
        last_log_time = monotonic()

        def advance(count: int) -> None:
            nonlocal last_log_time
            bar.advance(task, count)
            if bar.disable and monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                last_log_time = monotonic()
                logger.info("%s: %d of %d", label, bar.tasks[0].completed, total)

        yield advance


class _DownloadProgressBar:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, label: str, stack: ExitStack) -> None:
        self.total = 0
        self._label, self._stack, self._byte_count = label, stack, 0
        self._advance: Callable[[int], None] | None = None

    def update(self, count: int) -> None:
        if self._advance is None:
            self._advance = self._stack.enter_context(track_progress(f"{self._label}, MB", self.total >> 20))
        self._advance((self._byte_count + count >> 20) - (self._byte_count >> 20))
        self._byte_count += count

    def reset(self) -> None:
        self._advance = lambda count: None

    def close(self) -> None:
        self._stack.close()


@contextmanager
def track_download_progress(label: str) -> Iterator[_DownloadProgressBar]:
    """Yield a progress bar named `label` for a pooch downloader."""
    with ExitStack() as stack:
        yield _DownloadProgressBar(label, stack)

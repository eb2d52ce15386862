"""Thread pools with bounded memory, and a process pool.

Threads suffice for images, since the codecs, the effects and torch release the GIL. Training has process-wide state.
"""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import cache
from itertools import cycle
from multiprocessing.connection import Connection, wait
from threading import Thread
from typing import Any

from weatherbench.errors import UserError

ENGINES = ("local", "ray")


def get_cpu_count() -> int:
    """Return the number of CPUs that this process can use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` for each of `items`, in order, from `worker_count` threads (default: one per CPU).

    At most two results per thread are held in memory.
    """
    worker_count = worker_count or get_cpu_count()
    return _map_on_executors([(ThreadPoolExecutor(worker_count), function)], items, 2 * worker_count)


def map_round_robin[T, R](
    functions: Sequence[Callable[[T], R]], items: Iterable[T], in_threads: bool
) -> Generator[R, None, None]:
    """Yield the result for each of `items`, in order, from each of `functions` in turn.

    A function gets its next item before its previous result is yielded, so that a device has work while the caller
    handles that result. With `in_threads`, each function has one thread; otherwise all run in the calling thread.
    """
    executors = [ThreadPoolExecutor(1) if in_threads else _CallingThreadExecutor() for _ in functions]
    return _map_on_executors(list(zip(executors, functions, strict=True)), items, 2 * len(functions))


def map_in_processes[T, R](
    function_builders: Sequence[Callable[[], Callable[[T], R]]], items: Sequence[T]
) -> Generator[R, None, None]:
    """Yield the result for each of `items`, in any order, from a process for each of `function_builders`.

    A process calls its builder once, for the function to apply to items. It exits as soon as this generator is closed
    or the calling process dies, even in the middle of an item.
    """
    context = multiprocessing.get_context("spawn")
    builder_indices = context.Queue()
    for index in range(len(function_builders)):
        builder_indices.put(index)
    stop_reader, stop_writer = context.Pipe(duplex=False)
    arguments = (function_builders, builder_indices, stop_reader)
    with ProcessPoolExecutor(len(function_builders), context, _initialize_process, arguments) as pool:
        futures = [pool.submit(_apply_process_function, item) for item in items]
        try:
            for future in as_completed(futures):
                yield future.result()
        except BrokenExecutor as error:
            raise UserError("A worker process died, possibly out of memory. The same command resumes.") from error
        finally:
            if not all(future.done() for future in futures):
                stop_writer.close()


_get_process_function: Callable[[], Callable[[Any], Any]]  # set in each process of `map_in_processes`


def _initialize_process(
    function_builders: Sequence[Callable[[], Callable[[Any], Any]]], builder_indices: Any, stop_reader: Connection
) -> None:
    def exit_when_stopped() -> None:
        wait([stop_reader])  # it returns when the writing end is closed, which the parent's death also does
        os._exit(1)

    global _get_process_function
    Thread(target=exit_when_stopped, daemon=True).start()
    _get_process_function = cache(function_builders[builder_indices.get()])


def _apply_process_function(item: Any) -> Any:
    return _get_process_function()(item)


class _CallingThreadExecutor(Executor):
    """Runs each call at once. Its error is raised with its result, so that earlier results are not lost."""

    def submit[R](self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _map_on_executors[T, R](
    targets: Sequence[tuple[Executor, Callable[[T], R]]], items: Iterable[T], max_pending_count: int
) -> Generator[R, None, None]:
    futures: deque[Future[R]] = deque()
    try:
        for item, (executor, function) in zip(items, cycle(targets)):
            futures.append(executor.submit(function, item))
            if len(futures) >= max_pending_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for executor, _ in targets:
            executor.shutdown(cancel_futures=True)

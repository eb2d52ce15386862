"""Runs per-image work on Ray: on the cluster at RAY_ADDRESS, else on a private one on this machine."""

import logging
import os
import site
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from weatherbench import __version__
from weatherbench.errors import UserError, import_extra
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.executors import get_cpu_count
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.progress import logger

MAX_RESTARTS = 3  # per actor, so that an item that kills every process ends the job


def map_on_ray[T, R](
    build_function: Callable[[], Callable[[T], R]],
    items: Sequence[T],
    worker_count: int | None = None,
    gpu: bool = False,
) -> Generator[R, None, None]:
    """Yield the result for each of `items`, in any order. Ray restarts a worker that dies, and retries its item.

    Args:
        build_function: Called once in each worker process; returns the function to apply to items.
        items: The picklable inputs.
        worker_count: The number of workers; by default one per CPU or GPU of the cluster.
        gpu: Whether each worker needs a GPU.
    """
    if not items:
        return
    with _connect() as ray:
        resource = "GPU" if gpu else "CPU"
        if not (resource_count := int(ray.cluster_resources().get(resource, 0))):
            raise UserError(f"The Ray cluster has no {resource}.")
        actor_count = min(worker_count or resource_count, resource_count, len(items))
        logger.info("Ray: %d workers on %d nodes.", actor_count, sum(node["Alive"] for node in ray.nodes()))
        actor_class = ray.remote(
            num_cpus=1, num_gpus=1 if gpu else 0, max_restarts=MAX_RESTARTS, max_task_retries=MAX_RESTARTS
        )(_Actor)
        user_home = None if "RAY_ADDRESS" in os.environ else Path.home()
        setup = ray.put(_WorkerSetup(build_function, __version__, Path.cwd(), user_home))
        actors = [actor_class.remote([setup]) for _ in range(actor_count)]
        pool = ray.util.ActorPool(actors)
        try:
            for result in pool.map_unordered(lambda actor, item: actor.process_item.remote(item), items):
                while idle_actor := pool.pop_idle():  # an actor that waits for resources still holds an item
                    ray.kill(idle_actor)
                yield result
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise UserError(f"Ray's workers keep dying. The same command resumes. Last error: {error}") from error
        finally:
            for actor in actors:
                ray.kill(actor)


@dataclass(frozen=True)
class _WorkerSetup:
    build_function: Callable[[], Callable[[Any], Any]]
    version: str
    working_directory: Path
    user_home: Path | None  # set on a private cluster, whose processes start with another HOME


class _Actor:
    """It is set up at its first item: Ray reports an exception in a constructor as a dead actor."""

    def __init__(self, setup_references: list[Any]) -> None:
        (self._setup_reference,) = setup_references  # in a list, or Ray would unpickle it for the constructor

    @cached_property
    def _function(self) -> Callable[[Any], Any]:
        setup: _WorkerSetup = import_extra("ray", "ray").get(self._setup_reference)
        if setup.version != __version__:
            raise UserError(f"A Ray node has weatherbench {__version__}, and this machine {setup.version}.")
        if setup.user_home:
            os.environ["HOME"] = str(setup.user_home)
        with suppress(OSError):  # so that relative paths mean the same
            os.chdir(setup.working_directory)
        return setup.build_function()

    def process_item(self, item: Any) -> Any:
        return self._function(item)


@contextmanager
def _connect() -> Iterator[Any]:
    address = os.environ.get("RAY_ADDRESS")
    with (
        _set_environment({"RAY_USAGE_STATS_ENABLED": "0"}),
        nullcontext() if address else use_private_ray_environment(),
    ):
        ray = import_extra("ray", "ray")
        owns_connection = not ray.is_initialized()
        cluster_options = {} if address else {"num_cpus": get_cpu_count(), "include_dashboard": False}
        try:
            if owns_connection:
                if not address:  # Ray reads its variable once, and a library such as Ultralytics may have imported it
                    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
                ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **cluster_options)
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(f"Cannot reach Ray at {address or 'this machine'}: {error}") from error
    try:
        yield ray
    finally:
        if owns_connection:
            ray.shutdown()


def use_private_ray_environment() -> AbstractContextManager[None]:
    """Set the environment in which a Ray head listens only on loopback and makes no outbound request.

    Even with usage reports off, a head queries cloud metadata services unless ~/ray_bootstrap_config.yaml exists.
    """
    ray_home = get_home_directory() / "ray"
    write_atomic(ray_home / "ray_bootstrap_config.yaml", "{}")
    return _set_environment(
        {"HOME": str(ray_home), "PYTHONUSERBASE": site.getuserbase(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    )


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)

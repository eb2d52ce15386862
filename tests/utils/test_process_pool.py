import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from weatherbench import UserError
from weatherbench.utils.executors import map_in_processes

PARENT_SCRIPT = """
from tests.utils.test_process_pool import build_sleep_function, map_in_processes
list(map_in_processes([build_sleep_function], [60]))
"""


def build_sleep_function():
    print(os.getpid(), flush=True)
    return time.sleep


def test_worker_exits_when_its_parent_is_killed():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT], env=environment, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 10
    try:
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    except psutil.NoSuchProcess:
        pass


def test_dead_worker_is_a_user_error():
    with pytest.raises(UserError, match="worker process died"):
        list(map_in_processes([partial(os._exit, 1)], [0]))

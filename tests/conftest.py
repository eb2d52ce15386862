import os
import secrets
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from tests import support
from weatherbench.cli import main

os.environ.update(YOLO_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1", RAY_USAGE_STATS_ENABLED="0")
# For the test cluster. Ray reads these when it is imported, which an earlier test does through Ultralytics' trainer.
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
if "PYTEST_XDIST_WORKER" in os.environ:  # before torch loads: its threads spin, and would starve the other workers
    os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA_DIRECTORY = Path(
    os.environ.get("WEATHERBENCH_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared"
).resolve()


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """For fixtures of a wider scope than one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEATHERBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.chdir(tmp_path_factory.mktemp("work"))
        yield


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WEATHERBENCH_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory that holds real data (`data`) and the reference detector (`reference`)."""
    if not (REAL_DATA_DIRECTORY / "data").is_dir():
        pytest.skip("needs real data: set WEATHERBENCH_TEST_DATA")
    return REAL_DATA_DIRECTORY


@pytest.fixture
def kitti(tmp_path):
    """A small synthetic source in KITTI's format."""
    return support.write_kitti(tmp_path / "kitti")


@pytest.fixture
def cli():
    """Runs a command, and checks that it succeeds, or that it fails with one message."""

    def run_command(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return run_command

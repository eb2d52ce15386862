"""Ray against the local engine, on a real cluster of two nodes on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import BLOCKS, write_kitti, write_text
from tests.workflows.experiment_support import write_experiment
from weatherbench import UserError, evaluate, generate, load_method, open_suite, run_experiment, verify
from weatherbench.utils.ray_executor import use_private_ray_environment

ROOT = Path(__file__).parents[2]
CLUSTER_SCRIPT = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
cluster.add_node(num_cpus=1)
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# Records each process that loads it and each node that calls it. One worker is killed midway, once both nodes work.
PLUGIN_SOURCE = """
import os, signal, time
from pathlib import Path
import ray
HERE = Path(__file__).parent
if ray.is_initialized():
    with open(HERE / "loads", "a") as loads:
        loads.write(f"{os.getpid()}\\n")
def invert(image, *effect_arguments):
    if ray.is_initialized() and image.shape[1] == 160:
        (HERE / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        for _ in range(600):
            if len(list(HERE.glob("node-*"))) == 2:
                break
            time.sleep(0.1)
        try:
            (HERE / "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            pass
    return 255 - image if effect_arguments else image // 2
"""


@pytest.fixture(scope="module")
def address():
    with use_private_ray_environment():
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER_SCRIPT], env=environment, **pipes) as cluster:
        yield next(line for line in cluster.stdout if line.startswith("address")).split()[1]


@pytest.fixture
def source(tmp_path, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    write_text("plug.py", PLUGIN_SOURCE)
    return write_kitti(tmp_path / "data", test=8)


def has_recovered_on_two_nodes():
    process_ids = Path("loads").read_text().split()
    return (
        len(list(Path().glob("node-*"))) == 2 and Path("killed").exists() and len(process_ids) == len(set(process_ids))
    )


def test_generate_output_is_unchanged_when_worker_is_killed(source):
    recipe = write_text("mine.yaml", "extends: adverse\nconditions:\n  negative: {effect: 'plug.py:invert'}")
    local, remote = (generate(recipe, source, engine, engine=engine) for engine in ("local", "ray"))
    assert (remote / "manifest.json").read_bytes() == (local / "manifest.json").read_bytes()
    assert verify(remote) == {} and has_recovered_on_two_nodes()


def test_eval_scores_are_unchanged_when_worker_is_killed(source):
    suite, method = open_suite("adverse", source), load_method(preprocessor="plug.py:invert", detector=BLOCKS)
    local, remote = (evaluate(suite, method, engine=engine).record for engine in ("local", "ray"))
    assert (remote.suite, remote.mpc, remote.mpc_ci) == (local.suite, local.mpc, local.mpc_ci)
    for name, result in local.conditions.items():
        assert remote.conditions[name].ap50 == result.ap50
        assert remote.conditions[name].mse == pytest.approx(result.mse, rel=1e-6)
    assert has_recovered_on_two_nodes()


def test_remote_error_propagates_its_message(source):
    image = source / "training/image_2/000005.png"
    image.write_bytes(image.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"^\S*000005\.png is truncated"):
        generate("adverse", source, "out", engine="ray")


def test_ray_without_address_listens_only_on_loopback(kitti, monkeypatch):
    """Also if Ray was imported earlier, with its default settings."""
    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.delenv(name)
    script = "import ray; from weatherbench.cli import main; main()"
    command = [sys.executable, "-c", script, "generate", "adverse", "--source", kitti, "--engine", "ray"]
    listening_addresses = set()
    with psutil.Popen([*command, "--out", "out"]) as process:
        while process.poll() is None:
            try:
                sockets = [
                    connection
                    for child in process.children(recursive=True)
                    for connection in child.net_connections("tcp")
                ]
                listening_addresses |= {
                    connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN
                }
                process.wait(0.2)
            except psutil.Error:
                continue
    assert listening_addresses and {ip.removeprefix("::ffff:") for ip in listening_addresses} <= {"127.0.0.1", "::1"}
    assert (
        Path("out/manifest.json").read_bytes() == (generate("adverse", kitti, "local") / "manifest.json").read_bytes()
    )


def test_experiment_on_ray_equals_the_local_one(source):
    write_experiment(source)
    local, remote = (run_experiment("grid.yaml", engine, device="cpu", engine=engine) for engine in ("local", "ray"))
    assert len(remote.actions) == len(local.actions) == 3
    assert list(remote.dataframe["mse"]) == pytest.approx(list(local.dataframe["mse"]), rel=1e-3)

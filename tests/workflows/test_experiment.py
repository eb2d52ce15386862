import os
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import BLOCKS, write_text
from tests.workflows.experiment_support import CONFIG, NETWORK_SOURCE, write_experiment
from weatherbench import UserError, open_run, run_experiment, to_dataframe, verify_leaderboards
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.training import health
from weatherbench.training.config import load_config
from weatherbench.workflows.experiments import runner, worker
from weatherbench.workflows.experiments.config import ErrorCollector, read_experiment
from weatherbench.workflows.experiments.plan import build_plan

ROOT = Path(__file__).parents[2]
BOTH_ACTIONS = ["training", "evaluation on test"]


@pytest.fixture(autouse=True)
def _skip_box_plots(request, monkeypatch):
    """They take most of the time of a tiny experiment, so only the test of the docs page renders them."""
    if "small_street_splits" not in request.fixturenames:
        monkeypatch.setattr(runner, "render_box_plots", lambda *arguments: {})


def run_grid(out="out", **options):
    return run_experiment("grid.yaml", out, **{"device": "cpu"} | options)


def read_plan(path, **options):
    errors = ErrorCollector()
    plan = build_plan(read_experiment(Path(path), {}, errors), errors, **options)
    errors.raise_errors("Invalid:")
    return plan


def compile_latex(table_path):
    """Return the text of the PDF of a paper that inputs `table_path`."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\begin{table}\tiny"
    write_text("paper.tex", preamble + rf"\input{{{table_path}}}\end{{table}}\end{{document}}")
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert process.returncode == 0, process.stdout.decode()
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)


def test_docs_page_goes_from_a_module_to_a_latex_table(cli, small_street_splits):
    page = (ROOT / "docs/experiments.md").read_text("utf-8")
    namespace = {}
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if file_header := re.match(r"# (\w+\.\w+)\n", text):
            assert language == "yaml" or len(text.splitlines()) <= 15
            tiny_text = re.sub(r"(steps|batch_size): \d+", r"\1: 1", text)
            write_text(file_header[1], tiny_text.replace("fog-medium, fog-high]", "fog-high], limit: 1"))
        elif language == "sh":  # worker processes would not see the small splits
            assert "±" in cli(*shlex.split(text.replace("cpu,cpu", "cpu"))[1:]).stdout
        elif language == "python":
            exec(text, namespace)
        elif text.startswith("seeds:"):
            assert len(read_plan(write_text("reference.yaml", text)).jobs) == 3 + 4 * 3
    assert namespace["result"].actions == {}
    assert cv2.imread("runs/fog/boxplots.png").shape[1] == 2100

    pdf_text, scores = compile_latex("runs/fog/table.tex"), namespace["scores"]
    for method in ("GDIP", "ERUP", "TinyDehaze"):
        rows = scores[(scores["method"] == method) & (scores["condition"] == "fog-low")]
        assert sorted(rows["seed"]) == [0, 1, 2]
        percents = [100 * open_run(run).record.conditions["fog-low"].map50 for run in rows["run"]]
        (line,) = (line for line in pdf_text.splitlines() if method in line)
        assert f"{statistics.mean(percents):.1f} ± {statistics.stdev(percents):.1f}" in line


def test_killed_experiment_ends_with_the_table_of_an_uninterrupted_one(kitti):
    write_experiment(kitti)
    command = [sys.executable, "-m", "weatherbench", "experiment", "grid.yaml", "--out=out", "--device=cpu"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "KILL_AT": "8"}  # the last step of the second seed
    assert subprocess.run(command, env=environment).returncode == -signal.SIGKILL
    assert len(list(Path("out/trained").glob("*seed-1*/state.safetensors"))) == 1
    assert not Path("out/table.tex").exists()

    resumed, expected = run_grid(), run_grid("expected")
    assert resumed.actions == {"plain": ["evaluation on test"], "mine-seed-1": BOTH_ACTIONS}
    assert Path("out/table.tex").read_text() == Path("expected/table.tex").read_text()
    assert resumed.dataframe.drop(columns="run").equals(expected.dataframe.drop(columns="run"))
    assert resumed.dataframe["mse"].nunique() == 6


def test_only_results_whose_inputs_changed_are_computed_again(kitti, monkeypatch):
    write_experiment(kitti, seeds=[0])
    first = run_grid()
    assert run_grid().actions == {}
    evaluations = {"plain": ["evaluation on test"], "mine": ["evaluation on test"]}

    write_experiment(kitti, seeds=[0, 2])
    assert run_grid(dry_run=True).actions == {"mine-seed-2": BOTH_ACTIONS}
    write_experiment(kitti, seeds=[0], config=CONFIG | {"lr": 0.02})
    assert run_grid().actions == {"mine": BOTH_ACTIONS}
    write_experiment(kitti, seeds=[0])
    restored = run_grid()
    assert (restored.actions, restored.text) == ({"mine": ["evaluation on test"]}, first.text)

    write_experiment(kitti, seeds=[0], inference={"conf": 0.2})
    assert run_grid(dry_run=True).actions == evaluations
    write_experiment(kitti, seeds=[0])
    with monkeypatch.context() as patch:
        patch.setattr(worker, "hash_package_source", lambda: "edited")
        assert run_grid(dry_run=True).actions == evaluations | {"mine": BOTH_ACTIONS}
    for label_file, expected_actions in (("000005.txt", {"mine": BOTH_ACTIONS}), ("000003.txt", evaluations)):
        original_labels = (path := kitti / "training/label_2" / label_file).read_text()
        path.write_text(original_labels * 2)
        assert run_grid(dry_run=True).actions == expected_actions
        path.write_text(original_labels)
    write_text("net.py", NETWORK_SOURCE.replace("0.3", "0.4"))
    assert run_grid(dry_run=True).actions["mine"] == BOTH_ACTIONS


def test_evaluation_is_repeated_when_a_plugin_reads_a_changed_file_natively(kitti):
    write_text("plug.py", "import cv2\ndef darken(image):\n    return image // cv2.imread('divisor.png')[0, 0]")
    write_experiment(kitti, methods={"dark": {"preprocessor": "plug.py:darken"}})

    action_counts = []
    for divisor in (2, 2, 3):
        cv2.imwrite("divisor.png", np.full((1, 1, 3), divisor, np.uint8))
        action_counts.append(len(run_grid().actions))
    assert action_counts == [1, 0, 1]


def test_all_errors_are_reported_before_any_training(kitti):
    restorer = {"train": "net.py:Gain", "detector": BLOCKS}
    methods = {
        "valid": restorer,
        "keys": {"trian": "erup", "seeds": "many"},
        "config": restorer | {"config": {"stpes": 3}, "grid": {"lr": [0.1, -1]}},
        "settings": restorer | {"config": {"init": "method:valid", "preprocessor": {"settings": {"widht": 3}}}},
        "missing": {"preprocessor": "clahee"},
        "unset": {"preprocessor": "zero-dce:${NO_SUCH_PATH}"},
        "cycle": restorer | {"config": {"init": "method:cycle"}},
        "typo": {"detector": "method:valdi"},
        "untrained": {"config": {"lr": 1}},
        "threshold": {"inference": {"conf": 2}},
        "repeated": restorer | {"seeds": [1, 1]},
    }
    suite = {"suite": "adverse", "source": str(kitti)}
    suites = {"test": suite | {"columns": ["fog"]}, "other": suite | {"conditions": ["hail"]}}
    write_experiment(kitti, methods=methods, suites=suites, sede=1)
    with pytest.raises(UserError) as error:
        run_grid()
    for expected in (
        "top level: Unknown key 'sede'",
        "methods.keys: Unknown key 'trian'. Did you mean 'train'?",
        "methods.keys.seeds: Expected",
        "methods.config.config: Unknown key 'stpes'",
        "`$.lr`",
        "setting 'widht'",
        "methods.missing: Unknown preprocessor 'clahee'",
        "--path NO_SUCH_PATH=PATH",
        "cycle -> cycle",
        "Unknown method 'valdi'",
        "`config` applies only to a method with `train`",
        "conf must be in [0, 1), got 2",
        "'repeated-seed-1' have the same directory",
        "suites.test.columns: Unknown column 'fog'",
        "suites.other: Unknown condition 'hail'",
    ):
        assert expected in str(error.value)
    assert "methods.valid" not in str(error.value) and not Path("out").exists()


def test_grid_and_references_on_worker_processes(kitti):
    suite = {"suite": "adverse", "source": "${DATA}", "conditions": ["fog-low"]}
    grid = {"preprocessor.settings.width": [1, 3]}
    methods = {
        "50%_a&b": {"train": "net.py:Gain", "config": {"init": "method:base", "steps": 1}, "detector": BLOCKS},
        "base": {"train": "net.py:Gain", "detector": BLOCKS, "suites": ["first"], "group": "[x]"},
    }
    write_experiment(kitti, methods=methods, grid=grid, suites={"first": suite, "second#": suite | {"seed": 1}})
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    result = run_experiment("../grid.yaml", paths={"DATA": "../kitti"}, device="cpu,cpu")

    for width, seed in ((1, 0), (3, 1)):
        name = f"50%_a&b (width={width})" + (f"-seed-{seed}" if seed else "")
        metadata = read_checkpoint(result.weights[name]).preprocessor.metadata
        assert (metadata.settings["width"], metadata.training["started_from"]["seed"]) == (width, seed)
    frame = result.dataframe
    scores = frame[(frame["preprocessor.settings.width"] == 3) & (frame["suite"] == "second#")]["psnr"]
    pdf_text = compile_latex("runs/grid/table.tex")
    assert f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}" in pdf_text
    assert re.search(r"first\s+second#", pdf_text) and "a&b" in pdf_text


def test_failed_job_stops_neither_the_others_nor_a_later_run(kitti):
    restorer = {"train": "net.py:Gain", "detector": BLOCKS}
    methods = {
        "diverges": restorer | {"config": {"lr": 1e9, "optimizer": "sgd", "loss": "mse"}},
        "child": restorer | {"config": {"init": "method:diverges"}},
        "mine": restorer,
    }
    write_experiment(kitti, methods=methods, seeds=[0])
    with pytest.raises(UserError, match=r"lacks their rows.*\n- diverges: "):
        run_grid()
    table = Path("out/table.md").read_text()
    assert "| mine" in table and "diverges is omitted" in table and "child is omitted" in table
    assert run_grid(methods=["mine"]).actions == {}


def test_stalled_seed_stays_in_its_row_with_a_warning(kitti, monkeypatch):
    evidence = iter(["the loss rose"])
    monkeypatch.setattr(health, "_find_collapse", lambda *arguments: next(evidence, ""))
    config = CONFIG | {"steps": None, "epochs": 4, "batch_size": 1, "stop_on_stall": True}
    write_experiment(kitti, config=config)
    text = " ".join(run_grid().text.split())
    assert "mine: Training stalled at step" in text and "over 2 seeds" in text
    assert "not independent" not in text


def test_edited_network_repeats_only_its_own_jobs(kitti):
    methods = {name: {"train": f"{name}.py:Gain", "detector": BLOCKS} for name in ("net", "other")}
    write_experiment(kitti, methods=methods, seeds=[0])
    write_text("other.py", NETWORK_SOURCE)
    run_grid()
    write_text("other.py", NETWORK_SOURCE.replace("0.3", "0.4"))
    assert run_grid(dry_run=True).actions == {"other": BOTH_ACTIONS}


def test_validation_accepts_negative_outputs_of_an_untrained_network(kitti):
    write_experiment(kitti, seeds=[0])
    own_loss = "\n    def compute_loss(self, degraded, clear):\n        return (self(degraded) - clear).abs().mean()"
    write_text("net.py", NETWORK_SOURCE.replace("images + 0.3", "-1 + 0.3") + own_loss)
    assert run_grid(dry_run=True).actions["mine"] == BOTH_ACTIONS


def test_test_ids_are_withheld_under_another_spelling_of_the_source(kitti):
    suites = {"test": {"suite": "adverse", "source": str(kitti), "ids": ["000005"]}}
    plan = read_plan(write_experiment(kitti, suites=suites, train_data={"suite": "adverse", "source": "./kitti/"}))
    suite = worker.ExperimentWorker(plan, Path("out"), "cpu").open_data(plan.jobs[-1].train_data, "train")
    train_ids = {frame.id for frames in suite.plan.frames.values() for frame in frames}
    assert train_ids and "000005" not in train_ids


@pytest.mark.parametrize(
    ("config", "grid", "expected_configs"),
    [
        ({"loss": {"l1": 1}}, {"loss": [{"mse": 1}]}, [{"loss": {"mse": 1}}]),
        ({"loss": {"l1": 1}}, {"loss.ssim": [1, 2]}, [{"loss": {"l1": 1, "ssim": weight}} for weight in (1, 2)]),
        ({}, {"lr": ["1e-3"]}, [{"lr": 0.001}]),
        ({"max_pixels": 100}, {"imgsz": [64]}, [{"imgsz": 64}]),
        ({"epochs": 1}, {"steps": [2], "minutes": [3]}, [{"steps": 2, "minutes": 3}]),
        ({}, {"preprocessor.settings.x": [-1, 1]}, [{"preprocessor": {"settings": {"x": x}}} for x in (-1, 1)]),
        ({}, {"name": ["a", "b"], "licence": ["x" * 120]}, [{"name": name, "licence": "x" * 120} for name in "ab"]),
    ],
)
def test_each_grid_point_has_exactly_its_values(config, grid, expected_configs):
    path = write_experiment("data", seeds=[0], config=config, grid=grid)
    assert [job.method.config for job in read_plan(path).jobs if job.method.train] == expected_configs


def test_user_files_are_never_overwritten(kitti):
    write_experiment(kitti, methods={"plain": {}})
    with pytest.raises(UserError, match="not an experiment's"):
        run_grid(kitti)
    run_grid()
    edited_table = write_text("out/table.tex", Path("out/table.tex").read_text() + "% edited").read_text()
    with pytest.raises(UserError, match="was edited"):
        run_grid()
    assert Path("out/table.tex").read_text() == edited_table


def test_board_gets_missing_rows_unless_their_initial_weights_differ(kitti):
    restorer = {"train": "net.py:Gain", "detector": BLOCKS}
    keys = {
        "seeds": [0],
        "metric": "map50",
        "methods": {"base": restorer, "tuned": restorer | {"config": {"init": "method:base"}, "package": True}},
        "suites": {"test": {"suite": "adverse", "source": str(kitti), "board": "boards/mine"}},
    }
    write_experiment(kitti, **keys)
    run_grid(methods=["base"])
    write_experiment(kitti, **keys, config=CONFIG | {"steps": 2})
    with pytest.raises(UserError, match="tuned builds on other weights of base"):
        run_grid(methods=["tuned"])
    write_experiment(kitti, **keys)
    assert run_grid().weights["tuned"].parent.name == "packaged"
    assert sorted(path.name for path in Path("boards/mine/rows").iterdir()) == ["base", "tuned"]
    assert open_run("boards/mine/rows/tuned").record.latency is None
    assert verify_leaderboards("boards") == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("leaderboards/*/experiment.yaml")), ids=lambda path: path.parent.name)
def test_experiment_of_a_board_names_each_of_its_rows(path):
    plan = read_plan(path)
    for suite in plan.suites.values():
        row_names = {open_run(row).record.method.name for row in (path.parent / suite.board).glob("rows/*")}
        assert row_names <= {job.name for job in plan.jobs}


@pytest.mark.parametrize(("board", "min_config_count"), [("kitti-sample", 10), ("voc-adverse", 6)])
def test_trained_rows_have_equal_budgets(board, min_config_count):
    """The exceptions are the rows with `-long` in their name."""
    directory = ROOT / "leaderboards" / board
    configs = [
        load_config(directory / job.method.train, "cpu")
        for job in read_plan(directory / "experiment.yaml").jobs
        if job.method.train and "-long" not in job.name
    ]
    assert len(configs) >= min_config_count
    assert len({(config.minutes or config.steps, config.epochs, config.val_fraction) for config in configs}) == 1


def test_dataframe_gives_the_seeds_of_a_method_one_name():
    rows = list(ROOT.glob("leaderboards/voc-adverse/rows/*"))
    frame = to_dataframe(rows)
    assert len(frame) == sum(len(open_run(row).record.conditions) for row in rows)
    seeds = frame[frame["method"] == "erup"]
    assert seeds.groupby(["suite", "condition"])["seed"].agg(sorted).tolist() == [[0, 1, 2]] * 3
    for row in seeds.itertuples():
        assert row.map50 == open_run(row.run).record.conditions[row.condition].map50


def test_dataframe_separates_different_methods_with_one_name():
    frame = to_dataframe([ROOT / "leaderboards" / board / "rows/erup" for board in ("kitti-sample", "streets-adverse")])
    assert list(frame["method"].unique()) == ["erup", "erup (2)"]
    assert to_dataframe(ROOT / "leaderboards/kitti-sample/rows/clahe")["seed"].isna().all()

"""Config inheritance, renamed keys, and the configs in the repository."""

from pathlib import Path

import pytest

from tests import support
from weatherbench import UserError
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.training.config import (
    RENAMED_KEYS,
    ConfigOverrides,
    TrainingConfig,
    load_config,
    upgrade_stored_config,
)
from weatherbench.training.schedule import compute_lr_factor, compute_total_steps

DEMO_CONFIG_PATHS = sorted((Path(__file__).parents[2] / "weatherbench/weights/streets-adverse").glob("*.yaml"))


def test_erup_has_its_papers_schedule():
    config = load_config("erup", "paper")
    assert (config.imgsz, config.optimizer, config.weight_decay, config.weather) == (448, "sgd", 5e-4, "bpw")
    assert compute_total_steps(config, 600) == 80 * 100
    learning_rates = [config.lr * compute_lr_factor(config, epoch / 80) for epoch in (1, 2, 41, 80)]
    assert learning_rates == pytest.approx([5e-5, 1e-4, 5.05e-5, 1e-6])


def test_a_config_overrides_both_sizes_of_what_it_extends(tmp_path):
    keys = "extends: erup\nlr: 5e-4\nsteps: 7\ninit: a.safetensors\npreprocessor: {settings: {clamp: true}}\n"
    path = support.write_text(tmp_path / "configs/mine.yaml", keys + "paper: {batch_size: 3}")
    cpu, paper = load_config(path, "cpu"), load_config(path, "paper", {"minutes": 2})
    assert (cpu.name, cpu.lr, cpu.steps, cpu.minutes, cpu.batch_size) == ("mine", 5e-4, 7, None, 8)
    assert cpu.preprocessor.settings.items() >= {"width": 8, "clamp": True}.items()
    assert cpu.init == str(tmp_path / "configs/a.safetensors")
    assert (paper.steps, paper.epochs, paper.minutes, paper.batch_size) == (None, None, 2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: bad.yaml", "extends itself"),
        ("extends: erup\nlearning_rate: 1", "unknown field `learning_rate`"),
        ("extends: erup\ncpu: 3", "keys of one size"),
        ("extends: erup\nbatch_size: 0", "batch_size"),
        ("detector: {network: yolov3}", "run's length"),
    ],
)
def test_invalid_config_error_names_the_file(text, message, tmp_path):
    with pytest.raises(UserError, match=f"bad.yaml.*{message}"):
        load_config(support.write_text(tmp_path / "bad.yaml", text), "cpu")


@pytest.mark.parametrize(("old_key", "new_key"), RENAMED_KEYS.items())
def test_renamed_key_error_names_its_replacement(old_key, new_key, tmp_path):
    assert new_key in TrainingConfig.__struct_fields__
    message = f"`{old_key}` was renamed to `{new_key}`"
    with pytest.raises(UserError, match=message):
        load_config("erup", "cpu", {old_key: 1})
    for text in (f"{old_key}: 1", f"cpu: {{{old_key}: 1}}"):
        with pytest.raises(UserError, match=f"old.yaml: {message}"):
            load_config(support.write_text(tmp_path / "old.yaml", f"extends: erup\n{text}"), "cpu")


def test_rate_flag_error_names_its_replacement(cli):
    assert "--rate was renamed to --lr" in cli("train", "erup", "--rate", 0.1, fails=True).stderr


def test_overrides_cover_all_config_keys():
    assert ConfigOverrides.__optional_keys__ == set(TrainingConfig.__struct_fields__) - {"size"}


def test_stored_config_is_upgraded_recursively():
    stored_config = {"lr": 1, "size": "cpu", "started_from": {"rate": 2, "held_out_images": 3}}
    expected = {"lr": 1, "size": "cpu", "started_from": {"lr": 2, "held_out_images": 3}}
    assert upgrade_stored_config(stored_config) == expected


@pytest.mark.parametrize("path", DEMO_CONFIG_PATHS, ids=lambda path: path.stem)
def test_demo_weights_match_their_configs(path):
    config, checkpoint = load_config(path, "cpu"), read_checkpoint(path.with_suffix(".safetensors"))
    metadata = (checkpoint.preprocessor or checkpoint.detector).metadata
    stored_config = upgrade_stored_config(metadata.training)
    keys = ("steps", "batch_size", "lr", "weather", "weather_probability", "crop", "seed")
    assert {key: stored_config[key] for key in keys} == {key: getattr(config, key) for key in keys}
    assert (config.preprocessor or config.detector).settings.items() <= metadata.settings.items()

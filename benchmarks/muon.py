"""Compares weatherbench's Muon with `timm.optim.Muon` on `wunet-fast`: validation loss at equal steps, and CPU time.

python -m benchmarks.muon --source KITTI_DIR --detector FILE.safetensors [--steps N] [--seed N]...

Both start from the same weights and get the same batches and effective learning rates. No test image is used.
Times are the CPU time of one thread, so other load on the machine has little effect.
"""

from collections.abc import Mapping
from statistics import mean
from time import thread_time

import click
import timm.optim
import torch
from torch import nn

from weatherbench import open_suite
from weatherbench.errors import UserError
from weatherbench.suites.suite import Suite
from weatherbench.training.config import TrainingConfig, load_config
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.distributed import start_accelerator
from weatherbench.training.engine import Trainer
from weatherbench.training.initialization import build_initial_checkpoint
from weatherbench.training.muon import KERNEL_LR_SCALE, is_muon_kernel
from weatherbench.training.optimizers import ADAM_BETA2, build_optimizer, list_trainable_parameters


def build_timm_muon(modules: Mapping[str, nn.Module], config: TrainingConfig) -> torch.optim.Optimizer:
    """Return timm's Muon for `modules`, with the parameter split and update scale of `build_optimizer` for `config`."""
    parameters = [parameter for module in modules.values() for parameter in list_trainable_parameters(module)]
    kernel_group = {
        "params": [parameter for parameter in parameters if is_muon_kernel(parameter)],
        "peak_lr": config.lr * KERNEL_LR_SCALE,
        "weight_decay": config.weight_decay / KERNEL_LR_SCALE,
        "use_muon": True,
        "nesterov": True,
    }
    adamw_group = {
        "params": [parameter for parameter in parameters if not is_muon_kernel(parameter)],
        "peak_lr": config.lr,
        "use_fallback": True,
    }
    return timm.optim.Muon(
        [kernel_group, adamw_group],
        weight_decay=config.weight_decay,
        betas=(config.momentum, ADAM_BETA2),
        eps=1e-8,
        adjust_lr_fn="original",
        ns_coefficients="original",
    )


OPTIMIZER_BUILDERS = {"weatherbench": build_optimizer, "timm": build_timm_muon}


def measure_optimizer(name: str, suite: Suite, config: TrainingConfig) -> tuple[float, float, float]:
    """Train on `suite` with the optimizer `name`. Return the validation loss, and the ms per update and per step."""
    sampler = TrainingSampler(suite, config)
    trainer = Trainer(
        build_initial_checkpoint(config, sampler), sampler, start_accelerator(torch.device("cpu"), "float32")
    )
    trainer.optimizer = OPTIMIZER_BUILDERS[name](trainer.objective.trainable_modules, config)
    update_starts, update_seconds, step_seconds = [], [], []
    trainer.optimizer.register_step_pre_hook(lambda *_: update_starts.append(thread_time()))
    for step in range(config.steps):
        batch = trainer.load_batch(step)
        update_starts.clear()
        step_start = thread_time()
        trainer.train_step(batch, step, (step + 0.5) / config.steps)
        step_end = thread_time()
        update_seconds.append(step_end - update_starts[0])
        step_seconds.append(step_end - step_start)
    return trainer.ema.module.validate(sampler), 1000 * mean(update_seconds), 1000 * mean(step_seconds)


@click.command(help=__doc__)
@click.option("--suite", default="kitti-adverse", show_default=True)
@click.option("--source")
@click.option("--detector", default="yolov8n", show_default=True, help="The frozen detector.")
@click.option("--steps", type=click.IntRange(1), default=80, show_default=True)
@click.option("--batch-size", type=click.IntRange(1), default=2, show_default=True)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0], show_default=True)
def main(suite: str, source: str | None, detector: str, steps: int, batch_size: int, seeds: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    try:
        training_suite = open_suite(suite, source, split="train")
    except UserError as error:
        raise click.ClickException(str(error)) from error
    overrides = {"frozen": detector, "steps": steps, "batch_size": batch_size, "max_val_images": 24}
    print(f"CPU with AVX-512 bfloat16 instructions: {torch.cpu._is_avx512_bf16_supported()}\n")
    print("| Seed | Muon | Validation loss | Weight update | Whole step |\n|--:|---|--:|--:|--:|")
    for seed in seeds:
        config = load_config("wunet-fast", "cpu", overrides | {"seed": seed})
        for name in OPTIMIZER_BUILDERS:
            loss, update_ms, step_ms = measure_optimizer(name, training_suite, config)
            print(f"| {seed} | {name} | {loss:.4f} | {update_ms:.0f} ms | {step_ms:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()

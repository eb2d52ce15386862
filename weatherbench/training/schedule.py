"""The length of a training run, and its learning rate schedule."""

import math

from weatherbench.training.config import TrainingConfig


def compute_total_steps(config: TrainingConfig, frame_count: int) -> int | None:
    """Return the step limit of `config` for `frame_count` training frames, or None if only `minutes` is set."""
    limits = []
    if config.steps:
        limits.append(config.steps)
    if config.epochs:
        limits.append(math.ceil(config.epochs * frame_count / config.batch_size))
    return min(limits, default=None)


def compute_progress(config: TrainingConfig, total_steps: int | None, step: float, seconds: float) -> float:
    """Return the progress in [0, 1]: the larger of `step` over `total_steps` and `seconds` over `config.minutes`."""
    step_fraction = step / total_steps if total_steps else 0
    time_fraction = seconds / (60 * config.minutes) if config.minutes else 0
    return min(max(step_fraction, time_fraction), 1)


def compute_lr_factor(config: TrainingConfig, progress: float) -> float:
    """Return the factor on the peak learning rate at `progress`: linear warmup, then cosine decay, as in `config`."""
    if progress < config.warmup_fraction:
        return progress / config.warmup_fraction
    decay = (1 + math.cos(math.pi * (progress - config.warmup_fraction) / (1 - config.warmup_fraction))) / 2
    return config.final_lr_ratio + (1 - config.final_lr_ratio) * decay

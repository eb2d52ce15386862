"""The training loop: optimization steps, validation, the best checkpoint, and exact resume."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from msgspec import Struct, to_builtins
from msgspec.structs import replace
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import Checkpoint, CheckpointComponent, read_checkpoint, write_checkpoint
from weatherbench.torch_utils.tensor_files import add_key_prefix, read_tensors, select_key_prefix, write_tensors
from weatherbench.training import health
from weatherbench.training.compilation import compile_model
from weatherbench.training.config import PLUGIN_KEYS, omit_default_keys
from weatherbench.training.data.batches import TrainingBatch
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.distributed import CpuSyncBatchNorm
from weatherbench.training.ema import ModelEma
from weatherbench.training.history import TrainingHistory, plot_loss_curves, write_loss_table
from weatherbench.training.objectives.factory import build_objective
from weatherbench.training.optimizers import build_optimizer, list_trainable_parameters, step_optimizer
from weatherbench.training.run_directory import LOSS_PLOT_FILE, LOSS_TABLE_FILE, STATE_FILE, WEIGHTS_FILE, RunDirectory
from weatherbench.training.schedule import compute_lr_factor, compute_progress, compute_total_steps
from weatherbench.training.tracking import MetricLogger, TrackerName, open_tracker
from weatherbench.utils.executors import get_cpu_count, map_in_threads
from weatherbench.utils.hashing import derive_seed
from weatherbench.utils.plugins import wrap_external_errors
from weatherbench.utils.progress import logger, track_progress

READBACK_INTERVAL_STEPS = 20  # the host waits for the losses only this often, and before it writes a file
MIN_SAVE_INTERVAL_SECONDS = 30
MAX_SAVE_TIME_FRACTION = 0.02  # a large model is saved less often
MAX_DEFAULT_WORKERS = 8
CPU_CORES_PER_WORKER = 4  # on a CPU, the optimization step needs most of the cores

# Prefixes of the tensor names in the state file.
MODEL_PREFIX, EMA_PREFIX, OPTIMIZER_PREFIX = "model", "averaged", "optimiser"

# A checkpoint's metadata already describes the networks, and must not disclose local paths.
UNRECORDED_KEYS = ("description", "preprocessor", "detector", "frozen", "init", "compile", "stop_on_stall")


class NonFiniteError(ArithmeticError):
    """The loss or the gradient, which the message names, is NaN or infinite. The optimizer step was skipped."""


class StepResult(NamedTuple):
    """The result of a step. The device may still be computing it."""

    loss_names: tuple[str, ...]
    values: Tensor  # the loss terms, averaged over all processes, and then the norm of the gradient
    live_fraction: Tensor  # see `health.compute_live_fraction`


class _StateHeader(Struct):
    history: TrainingHistory
    scaler: dict[str, Any]


class Trainer:
    """Trains the networks of `initial_checkpoint` in place, on the examples and with the config of `sampler`.

    `accelerator` determines the device, precision and processes. `workers` is the number of threads that load batches.
    """

    def __init__(
        self,
        initial_checkpoint: Checkpoint,
        sampler: TrainingSampler,
        accelerator: Accelerator,
        workers: int | None = None,
    ) -> None:
        self.initial_checkpoint, self.sampler, self.accelerator = initial_checkpoint, sampler, accelerator
        self.config = config = sampler.config
        self.workers = workers or self._choose_worker_count()
        self.total_steps = compute_total_steps(config, len(sampler.frames))
        self.history = TrainingHistory()
        self._has_plugin_network = config.has_plugin_network

        self.objective = build_objective(initial_checkpoint, config).to(accelerator.device).train()
        self._build_batch = self.objective.create_batch_factory(sampler)
        # The EMA is validated and stored, so it is copied before batch norm is modified for training.
        self.ema = ModelEma(self.objective, config.ema_decay)
        self._uses_cpu_sync_batch_norm = accelerator.num_processes > 1 and accelerator.device.type != "cuda"
        modules = self.objective.trainable_modules
        for module in modules.values():
            if accelerator.num_processes > 1 and accelerator.device.type == "cuda":
                convert_sync_batchnorm(module)  # in place; the new layers share the tensors of the old ones
            if config.domain_batch_size == 1:
                _register_batch_norm_checks(module)
        self._parameters = [parameter for module in modules.values() for parameter in list_trainable_parameters(module)]
        self._preprocessor_parameters = list_trainable_parameters(modules.get("preprocessor", nn.Identity()))
        model = accelerator.prepare(self.objective)
        self._model = compile_model(model, accelerator) if config.compile else model
        # Not prepared: Accelerate's wrapper would let the float16 scaler alone decide which steps are skipped.
        self.optimizer = build_optimizer(modules, config)
        self._device = self.objective.device  # with an index, unlike `accelerator.device`
        self._has_diverged = torch.zeros((), dtype=torch.bool, device=self._device)
        self._unread_results: list[StepResult] = []
        self._log_metrics: MetricLogger = lambda values, step: None

    def train(self, run_directory: RunDirectory, tracker: TrackerName | None = None) -> None:
        """Train to the end, resuming the state in `run_directory` if there is one, and write the best checkpoint.

        `tracker` receives the losses and the validation results.
        """
        directory = run_directory.path
        if (directory / STATE_FILE).exists():
            self.load_state(directory / STATE_FILE)
            logger.info("Resuming %s after step %s.", directory, f"{self.history.step:,}")
        elif self._must_improve_on_untrained_loss():
            self.history.untrained_loss = self.ema.module.validate(self.sampler)
        tracker = tracker if self.accelerator.is_main_process else None
        settings = self._describe_settings()
        for role, component in self.initial_checkpoint.components.items():
            settings[role] = component.metadata.network
            settings |= {f"{role}.{key}": value for key, value in component.metadata.settings.items()}
        try:
            with (
                open_tracker(tracker, directory, settings, self.history) as self._log_metrics,
                torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []),
            ):
                self._run_steps(run_directory)
        except NonFiniteError as error:
            if self.accelerator.is_main_process and self.history.step:
                self._write_curves(directory)
            raise UserError(self._format_failure_message(error, directory)) from error
        if self.accelerator.is_main_process:
            # The metadata of the best checkpoint must state the length of the whole run.
            components = read_checkpoint(directory / WEIGHTS_FILE).components
            self._write_checkpoint(directory, {role: component.module for role, component in components.items()})
            self._write_curves(directory)

    def _run_steps(self, run_directory: RunDirectory) -> None:
        history, val_count, directory = self.history, self.config.val_count, run_directory.path
        start_time = monotonic() - history.seconds
        next_save_seconds: float = MIN_SAVE_INTERVAL_SECONDS
        reported_percent = int(100 * self._compute_progress())
        with (
            track_progress(f"Training {self.config.name}, %", 100, reported_percent) as advance_progress,
            closing(self.iterate_batches()) as batches,
        ):
            while self._compute_progress() < 1 and not self._is_stopped_by_stall():
                # The offset keeps the learning rate of the first and the last step above zero.
                self._unread_results.append(self.train_step(next(batches), history.step, self._compute_progress(0.5)))
                history.step += 1
                history.seconds = self._synchronize_seconds(monotonic() - start_time)
                progress = self._compute_progress()
                advance_progress(int(100 * progress) - reported_percent)
                reported_percent = int(100 * progress)

                # All processes read back at the same steps, so that they raise `NonFiniteError` together.
                is_validation_step = int(progress * val_count) > int(history.last_val_progress * val_count)
                is_save_due = self.accelerator.num_processes == 1 and history.seconds > next_save_seconds
                if is_validation_step:
                    history.last_val_progress = progress
                elif history.step % READBACK_INTERVAL_STEPS and not is_save_due:
                    continue
                self._read_back_results()
                if is_validation_step and self.accelerator.is_main_process:
                    self.validate(directory)
                self._record_stall()
                if not self.accelerator.is_main_process:
                    continue

                if self._is_stopped_by_stall() and not is_validation_step:  # a run always ends with a validation
                    self.validate(directory)
                if is_validation_step or history.seconds > next_save_seconds:
                    run_directory.write_manifest()
                    save_start_time = monotonic()
                    self.save_state(directory / STATE_FILE)
                    if not is_validation_step:
                        self._write_curves(directory)
                        interval = (monotonic() - save_start_time) / MAX_SAVE_TIME_FRACTION
                        next_save_seconds = history.seconds + max(MIN_SAVE_INTERVAL_SECONDS, interval)

    def _record_stall(self) -> None:
        """Set `history.stall` in every process, and log a warning, when the run first stalls."""
        history = self.history
        if history.stall:
            return
        warmup_steps = history.step * self.config.warmup_fraction / self._compute_progress()
        losses = {
            name: values for name, values in history.losses.items() if name not in self.objective.adversarial_terms
        }
        # Only the main process has the validation results.
        (history.stall,) = broadcast_object_list([health.find_stall(replace(history, losses=losses), warmup_steps)])
        if history.stall:
            outcome = "The run continues."
            if self._is_stopped_by_stall():
                outcome = "The run ends with its best checkpoint, unless the config has `stop_on_stall: false`."
            logger.warning("%s: %s %s Try a lower --lr.", self.config.name, history.stall, outcome)

    def _is_stopped_by_stall(self) -> bool:
        """Return whether the run has stalled, and must therefore end.

        By default, one continues if it may be healthy: a detector can learn behind a dead encoder, the loss of a
        fine-tune can rise until the learning rate decays, and a user's network can have any loss curve.
        """
        if not self.history.stall:
            return False
        config = self.config
        if config.stop_on_stall is not None:
            return config.stop_on_stall
        if self._has_plugin_network or "detector" in self.objective.trainable_modules:
            return False
        return not config.init or self.history.dead_steps >= health.MAX_DEAD_STEPS

    def train_step(self, batch: TrainingBatch, step: int, progress: float) -> StepResult:
        """Optimize on `batch`, this process's examples of `step`, at the learning rate for `progress` in [0, 1].

        It does not wait for the device. From the first non-finite loss or gradient on, the device skips every update of
        the weights and the optimizer. In float16, a non-finite gradient skips only its own, and lowers the loss scale.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * compute_lr_factor(self.config, progress)
        if self._has_plugin_network:  # dropout must depend only on the seed and the step, or resuming would change it
            torch.manual_seed(derive_seed(self.config.seed, "step", step, self.accelerator.process_index))
        with CpuSyncBatchNorm() if self._uses_cpu_sync_batch_norm else nullcontext():
            loss_terms = self._model(batch.to(self._device))
        losses = torch.stack(list(loss_terms.values()))
        mean_losses = self.accelerator.reduce(losses.detach(), "mean")
        with wrap_external_errors("The backward pass") if self._has_plugin_network else nullcontext():
            self.accelerator.backward(losses.sum())

        scaler = self.accelerator.scaler
        if scaler:
            scaler.unscale_(self.optimizer)
        grad_norm = get_total_norm([parameter.grad for parameter in self._parameters if parameter.grad is not None])
        live_fraction = health.compute_live_fraction(self._preprocessor_parameters, self._device)
        if self.config.max_grad_norm:
            clip_grads_with_norm_(self._parameters, self.config.max_grad_norm, grad_norm)
        values = torch.cat([mean_losses, grad_norm[None]])
        is_non_finite = ~values.isfinite()
        self._has_diverged |= (is_non_finite[:-1] if scaler else is_non_finite).any()
        step_optimizer(self.optimizer, is_skipped=self._has_diverged | is_non_finite[-1])
        if scaler:
            scaler.update()
        self.optimizer.zero_grad()
        self.ema.update(step)
        return StepResult(tuple(loss_terms), values, live_fraction)

    def _read_back_results(self) -> None:
        """Move the unread losses to the history, in one transfer. Raises NonFiniteError for the first diverged step.

        It must precede every validation and save: after such a step, the statistics of batch norm are invalid.
        """
        results, self._unread_results = self._unread_results, []
        values = torch.stack([result.values for result in results])
        rows = torch.column_stack([values, torch.stack([result.live_fraction for result in results])]).tolist()
        for step, (*losses, grad_norm, live_fraction) in enumerate(rows, self.history.step - len(rows)):
            is_loss_finite = all(map(math.isfinite, losses))
            if not is_loss_finite or not (self.accelerator.scaler or math.isfinite(grad_norm)):
                self.history.step = step
                raise NonFiniteError("gradient" if is_loss_finite else "loss")
            loss_terms = dict(zip(results[0].loss_names, losses, strict=True))
            self.history.record_losses(loss_terms)
            self.history.dead_steps = health.count_dead_steps(self.history.dead_steps, live_fraction, sum(losses))
            metrics = {f"loss/{name}": value for name, value in loss_terms.items()}
            self._log_metrics(metrics | {"train/loss": sum(losses), "train/grad_norm": grad_norm}, step + 1)

    def validate(self, directory: Path) -> None:
        """Validate the EMA weights, and write them to `directory` if they are the best so far.

        On a tie, or without a metric, the latest weights are the best.
        """
        history, ema_objective = self.history, self.ema.module
        metric = ema_objective.validate(self.sampler) if self.sampler.val_frames else math.nan
        best_metric = history.best_metric
        history.val_metrics[history.step] = None if math.isnan(metric) else metric

        message = f"Step {history.step:,}, {history.seconds:.0f} s: loss {history.compute_recent_loss():.4g}"
        if not math.isnan(metric):
            message += f", validation {ema_objective.metric_name} {metric:.4g}"
            self._log_metrics({f"validation/{ema_objective.metric_name}": metric}, history.step)
        if self.initial_checkpoint.preprocessor:
            distance = ema_objective.compute_identity_distance(self.load_batch(0).to(self._device))
            history.identity_distances[history.step] = distance
            message += f", distance from the identity {distance:.3g}/255"
            self._log_metrics({"validation/identity_distance": distance}, history.step)
        if best_metric is None or ema_objective.is_at_least_as_good(metric, best_metric):
            history.best_step = history.step
            self._write_checkpoint(directory, dict(ema_objective.named_children()))
            message += " (best)"
        logger.info("%s", message)

    def load_batch(self, step: int) -> TrainingBatch:
        """Return this process's examples of `step`, in pinned memory if the device is a CUDA GPU."""
        indices = range(step * self.config.batch_size, (step + 1) * self.config.batch_size)
        batch = self._build_batch(indices, indices[self.accelerator.process_index :: self.accelerator.num_processes])
        if self._device.type != "cuda":
            return batch
        with torch.cuda.device(self._device):  # a new thread would otherwise create a context on GPU 0
            return batch.pin_memory()

    def iterate_batches(self) -> Generator[TrainingBatch, None, None]:
        """Yield the batches of the remaining steps, prefetched in threads."""
        steps = range(self.history.step, self.total_steps) if self.total_steps else count(self.history.step)
        return map_in_threads(self.load_batch, steps, self.workers)

    def save_state(self, path: Path) -> None:
        """Write the resume state to the safetensors file `path`.

        `Accelerator.save_state` writes several pickle files, which an interruption can leave inconsistent.
        """
        tensors = add_key_prefix(MODEL_PREFIX, self.objective.state_dict())
        tensors |= add_key_prefix(EMA_PREFIX, self.ema.module.state_dict())
        for index, parameter in enumerate(self._parameters):
            state = self.optimizer.state.get(parameter, {})
            state_tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
            tensors |= add_key_prefix(f"{OPTIMIZER_PREFIX}.{index}", state_tensors)
        scaler = self.accelerator.scaler
        write_tensors(path, tensors, _StateHeader(self.history, scaler.state_dict() if scaler else {}))

    def load_state(self, path: Path) -> None:
        """Restore the networks, optimizer and history from `path`, which `save_state` wrote."""
        tensors, header = read_tensors(path, _StateHeader)
        self.objective.load_state_dict(select_key_prefix(MODEL_PREFIX, tensors))
        self.ema.module.load_state_dict(select_key_prefix(EMA_PREFIX, tensors))
        for index, parameter in enumerate(self._parameters):
            state = select_key_prefix(f"{OPTIMIZER_PREFIX}.{index}", tensors)
            self.optimizer.state[parameter] |= {name: _match_layout(value, parameter) for name, value in state.items()}
        if self.accelerator.scaler and header.scaler:
            self.accelerator.scaler.load_state_dict(header.scaler)
        self.history = header.history

    def _write_checkpoint(self, directory: Path, modules: Mapping[str, Any]) -> None:
        """Write the initial checkpoint with `modules` substituted, and this run's summary on each trained network."""
        components = {}
        for role, initial in self.initial_checkpoint.components.items():
            metadata = initial.metadata
            if role in self.objective.trainable_modules:
                metadata = replace(metadata, training=metadata.training | self._summarize_run())
            components[role] = CheckpointComponent(modules.get(role, initial.module), metadata)
        write_checkpoint(directory / WEIGHTS_FILE, Checkpoint(self.initial_checkpoint.name, **components))

    def _describe_settings(self) -> dict[str, Any]:
        """Return the config and the data of the run, without local paths. Its keys are stored fields."""
        plan, detector = self.sampler.suite.plan, self.initial_checkpoint.detector
        settings = omit_default_keys(to_builtins(self.config))
        settings = {key: value for key, value in settings.items() if key not in UNRECORDED_KEYS}
        if not self._has_plugin_network:
            settings = {key: value for key, value in settings.items() if key not in PLUGIN_KEYS}
        effects = {layer.effect or "" for condition in plan.conditions.values() for layer in condition.layers}
        return settings | {
            "frozen": detector.metadata.name if self.config.frozen and detector else None,
            "recipe": plan.recipe,
            "conditions": list(plan.conditions),
            "effects": sorted(effects),
        }

    def _summarize_run(self) -> dict[str, Any]:
        """Return the `training` entry of a checkpoint's metadata. Its keys are stored fields."""
        history = self.history
        return self._describe_settings() | {
            "steps_taken": history.step,
            "minutes_taken": round(history.seconds / 60, 2),
            "picked_step": history.best_step,
            "held_out_images": len(self.sampler.val_frames),
            f"held_out_{self.objective.metric_name}": history.best_metric,
            "device": self.accelerator.device.type,
            "processes": self.accelerator.num_processes,
            **({"stall": history.stall, "steps_planned": self.total_steps} if history.stall else {}),
        }

    def _write_curves(self, directory: Path) -> None:
        write_loss_table(directory / LOSS_TABLE_FILE, self.history, self.objective.metric_name)
        plot_loss_curves(directory / LOSS_PLOT_FILE, self.history, self.objective.metric_name)

    def _must_improve_on_untrained_loss(self) -> bool:
        """Return whether this is a long run of a built-in restorer from scratch. Other weights may be optimal."""
        is_from_scratch = self.objective.is_restoration and not (self.config.init or self._has_plugin_network)
        is_long = self.total_steps is None or self.total_steps > health.MIN_STEPS_TO_IMPROVE
        return is_from_scratch and is_long and bool(self.sampler.val_frames) and self.accelerator.is_main_process

    def _format_failure_message(self, error: NonFiniteError, directory: Path) -> str:
        if self.history.best_step:
            status = f"The best checkpoint, of step {self.history.best_step:,}, is {directory / WEIGHTS_FILE}."
        else:
            status = "No checkpoint has been written."
        return (
            f"The {error} became NaN or infinite at step {self.history.step + 1:,}, so training stopped. "
            f"{status} Try a lower --lr."
        )

    def _compute_progress(self, step_offset: float = 0) -> float:
        return compute_progress(self.config, self.total_steps, self.history.step + step_offset, self.history.seconds)

    def _synchronize_seconds(self, seconds: float) -> float:
        """Return the mean of `seconds` over all processes, so that a time budget stops them at the same step."""
        if self.accelerator.num_processes == 1 or not self.config.minutes:
            return seconds
        return float(self.accelerator.reduce(torch.tensor(seconds, device=self.accelerator.device), "mean"))

    def _choose_worker_count(self) -> int:
        cores_per_worker = CPU_CORES_PER_WORKER if self.accelerator.device.type == "cpu" else 1
        worker_count = get_cpu_count() // self.accelerator.num_processes // cores_per_worker
        return min(max(worker_count, 1), MAX_DEFAULT_WORKERS)


def _register_batch_norm_checks(module: nn.Module) -> None:
    """Make each batch norm layer of `module` raise UserError for an input with one value per channel."""

    def check_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        shape = tuple(inputs[0].shape)
        if layer.training and math.prod(shape) == shape[1]:
            raise UserError(
                f"Batch norm needs more than one value per channel, got an input of shape {shape}. "
                "Raise --batch-size, or the network's input size: --imgsz, or `encoder_size` for a filter's encoder."
            )

    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.register_forward_pre_hook(check_input)


def _match_layout(state_tensor: Tensor, parameter: Tensor) -> Tensor:
    """Give `state_tensor` the device of `parameter`, and a moment estimate its strides, as fused kernels require."""
    if state_tensor.shape != parameter.shape:
        return state_tensor.to(parameter.device)
    return torch.empty_like(parameter).copy_(state_tensor)

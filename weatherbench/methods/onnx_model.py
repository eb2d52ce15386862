"""An ONNX model whose one input is N × 3 × H × W floats."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from weatherbench.errors import UserError, import_extra
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.utils.executors import get_cpu_count
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.paths import require_file
from weatherbench.utils.plugins import wrap_external_errors
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_bytes

INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


class OnnxModel:
    """An ONNX Runtime session for `file` on `device`.

    If the CUDA provider is unavailable for a CUDA `device`, `require_device` selects between an error and the CPU.
    """

    def __init__(self, file: str, device: torch.device, require_device: bool) -> None:
        self.path = require_file(file, "ONNX model")
        self._runtime = runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        self._device, self._require_device = device, require_device
        self.session = self._create_session(self.path)
        provider = self.session.get_providers()[0]
        self.runs_on_device = device.type == "cpu" or provider == CUDA_PROVIDER
        if not self.runs_on_device:
            logger.warning("%s runs on the CPU: ONNX Runtime has no usable execution provider for %s.", file, device)
        inputs = self.session.get_inputs()
        self.input = inputs[0]
        shape = [length if isinstance(length, int) else None for length in self.input.shape]
        if len(inputs) != 1 or len(shape) != 4 or shape[1] not in (3, None) or self.input.type not in INPUT_DTYPES:
            input_descriptions = ", ".join(f"{node.name} {node.type} {node.shape}" for node in inputs)
            raise UserError(f"{file} must have one input, N × 3 × H × W floats, but has: {input_descriptions}.")
        self.batch_size = shape[0] or 1
        self.size = Size(shape[3], shape[2]) if shape[2] and shape[3] else None
        self.output_names: list[str] = [output.name for output in self.session.get_outputs()]
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        model_files = [self.path, *self.path.parent.glob("*.data")]
        content = b"".join(read_bytes(path) for path in model_files if path.name.startswith(self.path.name))
        self.info = ComponentInfo(
            name=self.path.stem,
            sha256=hash_bytes(content),
            licence=self.metadata.get("license"),
            config={"onnxruntime": runtime.__version__, "provider": provider},
        )

    def _create_session(self, model: Path | bytes) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = get_cpu_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the loaders need those cores
        options.log_severity_level = 3  # errors only
        providers: list[Any] = [CPU_PROVIDER]
        if self._device.type == "cuda" and CUDA_PROVIDER in self._runtime.get_available_providers():
            providers.insert(0, (CUDA_PROVIDER, {"device_id": self._device.index or 0, "use_tf32": 0}))
        with wrap_external_errors(f"Loading {self.path}"):
            session = self._runtime.InferenceSession(model, options, providers=providers)
        session.disable_fallback()  # otherwise a provider error in `run` moves the session to the CPU
        if self._device.type == "cuda" and self._require_device and CUDA_PROVIDER not in session.get_providers():
            raise UserError(
                f"{self.path} cannot run on {self._device}: ONNX Runtime's {CUDA_PROVIDER} is missing or failed to "
                "initialize. Replace the package onnxruntime with onnxruntime-gpu, or use --device cpu."
            )
        return session

    def replace_graph(self, serialized_model: bytes) -> None:
        """Run `serialized_model` from now on. It must have the same image input and outputs, and may add inputs."""
        self.session = self._create_session(serialized_model)

    def run(self, image: np.ndarray, extra_inputs: dict[str, np.ndarray] | None = None) -> list[Tensor]:
        """Return the outputs for `image` (3 × H × W) and `extra_inputs`. A fixed batch is filled with copies."""
        batch = np.ascontiguousarray(
            np.broadcast_to(image, (self.batch_size, *image.shape)), INPUT_DTYPES[self.input.type]
        )
        inputs = {self.input.name: batch, **(extra_inputs or {})}
        return [torch.from_numpy(output) for output in self.session.run(None, inputs)]

    def wrap_component(self, component: BatchDetector | BatchPreprocessor) -> LoadedComponent:
        """Return `component`, which runs this model, with the model's metadata.

        It uses every core, so it is called from one thread. It is not timed if it fell back to the CPU, because the
        record would attribute that latency to the GPU.
        """
        return LoadedComponent(component, self.info, thread_safe=False, measures_latency=self.runs_on_device)

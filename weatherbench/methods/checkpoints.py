"""Checkpoints: the weights of a method or of one component, with their architecture, provenance and license."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from msgspec import UNSET, Meta, Struct, UnsetType, field, structs
from torch import Tensor, nn

from weatherbench.errors import UserError
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.detectors.networks import build_detector
from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.methods.network_sources import NetworkCode
from weatherbench.methods.preprocessors.networks import build_network
from weatherbench.methods.preprocessors.plugin_network import PluginNetwork, StoredNetwork
from weatherbench.methods.provenance import Provenance
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.torch_utils.tensor_files import add_key_prefix, read_tensors, select_key_prefix, write_tensors
from weatherbench.torch_utils.weights import count_parameters, hash_weights
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.paths import is_safe_file_name, require_file, slugify

MIN_IMGSZ = 32
MAX_IMGSZ = 8192
InputSize = Annotated[int, Meta(ge=MIN_IMGSZ, le=MAX_IMGSZ)]

CHECKPOINT_SUFFIX = ".safetensors"


class ComponentMetadata(Struct, frozen=True, kw_only=True):
    """The metadata that a checkpoint stores for one component."""

    name: str
    network: str
    settings: dict[str, Any]
    imgsz: InputSize | None = None  # the long edge of its input; None if it accepts any size, or has a fixed one
    classes: tuple[str, ...] = ()
    origin: Provenance = Provenance()
    training: dict[str, Any] = field(default_factory=dict)  # the config, its size, and the steps and time it took
    code: NetworkCode | UnsetType = UNSET  # set for a user's network


@dataclass(frozen=True)
class CheckpointComponent[Network: (BatchPreprocessor, TrainableDetector)]:
    """A network and its metadata."""

    module: Network
    metadata: ComponentMetadata

    def load_for_inference(self) -> LoadedComponent:
        """Return this component ready to run. A detector is fused in place, and can then not be trained or saved."""
        metadata, origin = self.metadata, self.metadata.origin
        build_config: dict[str, Any] = {"network": metadata.network, "settings": metadata.settings}
        if metadata.imgsz:
            build_config["imgsz"] = metadata.imgsz
        if metadata.code:
            build_config["code_sha256"] = metadata.code.sha256
        info = ComponentInfo(
            name=metadata.name,
            sha256=hash_weights(self.module),
            parameters=count_parameters(self.module),
            licence="; ".join(origin.licences) or None,
            config=metadata.training | build_config,
        )
        if isinstance(self.module, TrainableDetector):
            self.module.fuse_layers()
        component = LoadedComponent(self.module, info)
        if isinstance(self.module, PluginNetwork) and metadata.code:
            component = replace(
                component,
                info=structs.replace(info, sha256=hash_json(metadata.code.sha256, info.sha256)),
                thread_safe=getattr(self.module.module, "thread_safe", False) is True,
                plugin_directory=self.module.directory,
                # weatherbench's own losses determine the range of the output.
                rejects_signed_output=metadata.code.has_own_loss or not metadata.training,
            )
        return origin.attach_to(component)


@dataclass(frozen=True)
class Checkpoint:
    """The trained preprocessor and detector of the method `name`. Either can be absent."""

    name: str
    preprocessor: CheckpointComponent[BatchPreprocessor] | None = None
    detector: CheckpointComponent[TrainableDetector] | None = None

    @property
    def components(self) -> dict[str, CheckpointComponent[Any]]:
        """The components that are present, by kind: "preprocessor" or "detector"."""
        by_kind = {"preprocessor": self.preprocessor, "detector": self.detector}
        return {kind: component for kind, component in by_kind.items() if component}


class _SharedDetector(Struct):
    file: str  # in the same directory
    sha256: str  # of the detector's weights


class _Header(Struct, omit_defaults=True):
    name: str
    preprocessor: ComponentMetadata | None = None
    detector: ComponentMetadata | None = None
    shared_detector: _SharedDetector | None = None


def build_preprocessor_component(metadata: ComponentMetadata) -> CheckpointComponent[BatchPreprocessor]:
    """Build the preprocessor that `metadata` describes, with random weights."""
    module = build_network(metadata.network, metadata.settings)
    module.canvas = Size(metadata.imgsz, metadata.imgsz) if metadata.imgsz else None
    return CheckpointComponent(module, metadata)


def build_detector_component(metadata: ComponentMetadata) -> CheckpointComponent[TrainableDetector]:
    """Build the detector that `metadata` describes, with random weights."""
    module = build_detector(metadata.network, metadata.settings, metadata.classes)
    module.imgsz = metadata.imgsz
    return CheckpointComponent(module, metadata)


def write_checkpoint(
    path: Path, checkpoint: Checkpoint, half: bool = False, shared_detector: _SharedDetector | None = None
) -> None:
    """Write `checkpoint` as a safetensors file.

    Args:
        path: The output file.
        checkpoint: Its weights must be finite.
        half: Whether to store kernels and matrices as float16. Reading converts them to float32.
        shared_detector: A reference to another file's detector, stored in place of this checkpoint's.
    """
    components = {
        kind: component
        for kind, component in checkpoint.components.items()
        if not (shared_detector and kind == "detector")
    }
    tensors: dict[str, Tensor] = {}
    for kind, component in components.items():
        tensors |= add_key_prefix(kind, component.module.state_dict())
    if half:  # batch norm's variances can exceed float16's range, and are few
        tensors = {key: value.half() if _is_matrix(value) else value for key, value in tensors.items()}
    _check_finite(tensors, f"{path} was not written: its weights")
    metadata_by_kind = {kind: component.metadata for kind, component in components.items()}
    write_tensors(
        path,
        tensors,
        _Header(
            checkpoint.name, metadata_by_kind.get("preprocessor"), metadata_by_kind.get("detector"), shared_detector
        ),
    )


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.ndim in (2, 4) and tensor.is_floating_point()


def read_checkpoint(file: str | Path, resolve_shared_detector: bool = True) -> Checkpoint:
    """Read the checkpoint in `file`. Its networks are float32, in eval mode and on the CPU.

    `resolve_shared_detector` selects whether a detector that is stored in another file is read too. It imports
    no code: a user's network is a `StoredNetwork`, which `attach_network_code` makes runnable.
    """
    path = require_file(str(file), "checkpoint")
    tensors, header = read_tensors(path, _Header)
    with torch.random.fork_rng(devices=[]):
        preprocessor = _read_preprocessor(header.preprocessor, tensors, path) if header.preprocessor else None
        detector = build_detector_component(header.detector) if header.detector else None
    if detector:
        load_weights_into(detector.module, select_key_prefix("detector", tensors), path)
    if header.shared_detector and resolve_shared_detector:
        detector = _read_shared_detector(path, header.shared_detector)
    return Checkpoint(header.name, preprocessor, detector)


def _read_preprocessor(
    metadata: ComponentMetadata, tensors: Mapping[str, Tensor], path: Path
) -> CheckpointComponent[BatchPreprocessor]:
    tensors = select_key_prefix("preprocessor", tensors)
    if metadata.code:
        return CheckpointComponent(StoredNetwork(tensors), metadata)
    component = build_preprocessor_component(metadata)
    load_weights_into(component.module, tensors, path)
    return component


def read_training_keys(path: Path) -> list[str]:
    """Return the `Provenance.keys` of each component of the checkpoint at `path`, without building its networks."""
    _, header = read_tensors(path, _Header)
    return [key for metadata in (header.preprocessor, header.detector) if metadata for key in metadata.origin.keys]


def _read_shared_detector(path: Path, shared_detector: _SharedDetector) -> CheckpointComponent[TrainableDetector]:
    shared_path = path.parent / shared_detector.file
    detector = None
    if is_safe_file_name(shared_detector.file) and shared_path.is_file():
        detector = read_checkpoint(shared_path, resolve_shared_detector=False).detector
    if detector is None or hash_weights(detector.module) != shared_detector.sha256:
        raise UserError(
            f"{path} takes its detector from {shared_path}, which is missing or changed. Restore that file."
        )
    return detector


def load_weights_into(module: nn.Module, tensors: Mapping[str, Tensor], path: Path | str) -> None:
    """Load `tensors`, read from `path`, into `module`, and set eval mode. Raises UserError unless they fit exactly."""
    expected_shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
    actual_shapes = {key: tensor.shape for key, tensor in tensors.items()}
    if mismatched_keys := sorted({key for key, _ in expected_shapes.items() ^ actual_shapes.items()}):
        raise UserError(
            f"{path} does not fit its network: {len(mismatched_keys)} tensors are missing, unexpected or of another "
            f"shape, such as {mismatched_keys[0]}."
        )
    _check_finite(tensors, f"The weights in {path}")
    module.load_state_dict(tensors)
    module.eval()


def _check_finite(tensors: Mapping[str, Tensor], context: str) -> None:
    if invalid_key := next((key for key, value in tensors.items() if not value.isfinite().all()), None):
        raise UserError(f"{context} hold NaN or infinity, in {invalid_key}.")


def package_checkpoints(files: Iterable[str | Path], folder: str | Path) -> list[Path]:
    """Write each checkpoint in `files` as float16 to `folder`/<its name>.safetensors, and return those paths.

    A detector that several checkpoints share is stored only in the first.
    """
    checkpoints = [read_checkpoint(file) for file in files]
    paths = [Path(folder) / f"{slugify(checkpoint.name)}{CHECKPOINT_SUFFIX}" for checkpoint in checkpoints]
    if len(set(paths)) < len(paths):
        raise UserError(f"Each checkpoint needs a unique name, got: {', '.join(path.stem for path in paths)}.")
    for path in filter(Path.exists, paths):
        if not any(tensor.dtype == torch.float16 for tensor in read_tensors(path, _Header)[0].values()):
            raise UserError(f"{path} exists and is not a packaged checkpoint. Move it, or choose another directory.")
    stored_detectors: dict[str, _SharedDetector] = {}
    for checkpoint, path in zip(checkpoints, paths, strict=True):
        key = hash_weights(checkpoint.detector.module) if checkpoint.detector else ""
        write_checkpoint(path, checkpoint, half=True, shared_detector=stored_detectors.get(key))
        if key not in stored_detectors and (half_detector := read_checkpoint(path).detector):
            stored_detectors[key] = _SharedDetector(path.name, hash_weights(half_detector.module))
    return paths

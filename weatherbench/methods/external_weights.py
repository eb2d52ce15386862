"""Reads weights in external formats as checkpoints. No code in a file is run."""

from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import (
    Checkpoint,
    CheckpointComponent,
    ComponentMetadata,
    build_preprocessor_component,
    load_weights_into,
)
from weatherbench.methods.detectors.ultralytics import ULTRALYTICS_LICENSE
from weatherbench.methods.detectors.yolov8 import import_ultralytics_checkpoint
from weatherbench.methods.gdip_checkpoints import convert_gdip_checkpoint, find_gdip_network
from weatherbench.methods.preprocessors.networks import complete_preprocessor_settings
from weatherbench.methods.provenance import Provenance
from weatherbench.methods.published_weights import find_published_provenance
from weatherbench.torch_utils.state_dicts import load_model_weights
from weatherbench.utils.paths import require_file


def read_ultralytics_checkpoint(file: str) -> Checkpoint:
    """Read the Ultralytics .pt `file` as a checkpoint with a trainable detector."""
    module, architecture = import_ultralytics_checkpoint(file)
    metadata = ComponentMetadata(
        name=Path(file).stem,
        network="ultralytics",
        settings={"architecture": architecture},
        imgsz=module.imgsz,
        classes=tuple(module.classes),
        origin=Provenance(licences=(ULTRALYTICS_LICENSE,)),
    )
    return Checkpoint(metadata.name, detector=CheckpointComponent(module, metadata))


def read_state_dict_checkpoint(network: str, file: str) -> Checkpoint:
    """Read the state dict in `file` into the preprocessor `network` with its default settings, as for Zero-DCE.

    A file of GDIP's authors also holds a detector.
    """
    path = require_file(file, "weights file")
    tensors = load_model_weights(path)
    if gdip_network := find_gdip_network(tensors):
        if gdip_network != network:
            raise UserError(f"{file} holds {gdip_network}, not {network}.")
        return convert_gdip_checkpoint(network, tensors, path)
    settings = complete_preprocessor_settings(network, {})
    module = build_preprocessor_component(ComponentMetadata(name=network, network=network, settings=settings)).module
    load_weights_into(module, tensors, path)
    metadata = ComponentMetadata(
        name=network,
        network=network,
        settings=settings,
        origin=find_published_provenance(module),
    )
    return Checkpoint(network, preprocessor=CheckpointComponent(module, metadata))


# The readers of the specs FORMAT:FILE, by format.
CHECKPOINT_READERS = {"ultralytics": read_ultralytics_checkpoint}

"""The initial networks of a run, which are new, loaded or frozen, and the provenance that training gives them."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import (
    Checkpoint,
    CheckpointComponent,
    ComponentMetadata,
    build_detector_component,
    build_preprocessor_component,
    load_weights_into,
)
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.detectors.networks import complete_detector_settings, get_detector_network
from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.methods.network_sources import load_network_source
from weatherbench.methods.plugin_networks import build_plugin_component
from weatherbench.methods.preprocessors.networks import complete_preprocessor_settings
from weatherbench.methods.preprocessors.plugin_network import PluginNetwork
from weatherbench.methods.provenance import UNTRAINED_PROVENANCE, Provenance
from weatherbench.methods.weights import open_weights
from weatherbench.ops.boxes import convert_xyxy_to_xywh
from weatherbench.registry.datasets import get_dataset_entry
from weatherbench.structures.samples import Frame
from weatherbench.training.anchors import fit_anchors
from weatherbench.training.config import NetworkConfig, TrainingConfig
from weatherbench.training.data.batches import collect_targets
from weatherbench.training.data.sampler import CANVAS_STRIDE, TrainingSampler
from weatherbench.training.objectives.factory import get_objective_class
from weatherbench.utils.hashing import derive_seed
from weatherbench.utils.progress import logger

# A preprocessor that is loaded with `init` keeps its own values of these settings.
INHERITED_SETTINGS = frozenset({"encoder_norm", "he_start"})


def build_initial_checkpoint(
    config: TrainingConfig,
    sampler: TrainingSampler,
    imgsz: int | None = None,
    trained_on: str | None = None,
    trained_ids: Collection[str] | None = None,
) -> Checkpoint:
    """Return the networks that a run starts from, with the metadata that they will have after training.

    Args:
        config: The run's config.
        sampler: The run's training data.
        imgsz: Overrides the input size of a loaded detector.
        trained_on: A description of the training data of loaded weights that do not state it.
        trained_ids: The image ids of that training data.
    """
    objective_class = get_objective_class(config)
    uses_detector = objective_class.uses_detector
    if objective_class.is_restoration and uses_detector and config.frozen in (None, "none"):
        raise UserError(f"{config.name} is trained on a frozen detector's features. Specify one with --detector.")
    init_checkpoint = open_weights(config.init, sampler.suite) if config.init else Checkpoint("")

    # Each network has its own seed, so that the detector's initial weights do not depend on the preprocessor.
    torch.manual_seed(derive_seed(config.seed, "detector"))
    detector = _build_detector(config, sampler, init_checkpoint, uses_detector)
    if detector:
        if imgsz and uses_detector:
            detector.module.imgsz = imgsz
        provenance = detector.metadata.origin.with_declaration(trained_on, trained_ids)
        detector = _replace_metadata(detector, imgsz=detector.module.imgsz, origin=provenance)
    elif uses_detector:
        raise UserError(f"{config.name} is trained through a detector. Set `detector`, or pass --detector.")
    loss_detector = detector if uses_detector else None

    torch.manual_seed(derive_seed(config.seed, "preprocessor"))
    preprocessor = None
    if config.preprocessor:
        input_size = loss_detector.metadata.imgsz if loss_detector else None
        if config.has_plugin_network:
            input_size = input_size or _compute_input_size(config, sampler.frames)
            preprocessor = _build_plugin_preprocessor(config, config.preprocessor, input_size)
        else:
            preprocessor = _build_preprocessor(config.name, config.preprocessor, input_size)
        if init_checkpoint.preprocessor:
            preprocessor = _load_initial_weights(preprocessor, init_checkpoint.preprocessor)

    loads_detector = config.frozen is None and uses_detector and init_checkpoint.detector is not None
    loads_preprocessor = preprocessor is not None and bool(preprocessor.metadata.training)
    if config.init and not (loads_detector or loads_preprocessor):
        raise UserError(f"{config.init} contains no network that {config.name} trains, with the same settings.")

    # A network inherits the provenance of every network that its gradients pass through, including a frozen one.
    inherited_provenances = [
        component.metadata.origin.with_declaration(trained_on, trained_ids)
        for component in (preprocessor, loss_detector)
        if component
    ]
    provenance = Provenance.merge([*inherited_provenances, _get_data_provenance(sampler, config)])
    if preprocessor:
        preprocessor = _replace_metadata(preprocessor, origin=provenance, training=_get_lineage(preprocessor.metadata))
    if detector and config.frozen is None:
        name = config.name
        if preprocessor:  # a detector that is trained with a preprocessor must not be mistaken for the baseline
            name = f"{config.name}'s {_get_architecture(detector.metadata) or detector.metadata.network}"
        detector = _replace_metadata(detector, name=name, origin=provenance, training=_get_lineage(detector.metadata))
    return Checkpoint(config.name, preprocessor, detector)


def _replace_metadata(component: CheckpointComponent[Any], **changes: Any) -> CheckpointComponent[Any]:
    return CheckpointComponent(component.module, replace(component.metadata, **changes))


def _get_lineage(metadata: ComponentMetadata) -> dict[str, Any]:
    return {"started_from": metadata.training} if metadata.training else {}


def _get_training_summary(metadata: ComponentMetadata) -> dict[str, Any]:
    """Return the `training` entry of loaded weights. External weights have none, so their name identifies them."""
    return metadata.training or {"name": metadata.name}


def _get_architecture(network: NetworkConfig | ComponentMetadata) -> str | None:
    return get_detector_network(network.network).get_architecture(network.settings)


def _get_data_provenance(sampler: TrainingSampler, config: TrainingConfig) -> Provenance:
    """Return the provenance of the data of `sampler`. It includes the validation frames, which select the weights."""
    plan = sampler.suite.plan
    frames = {frame for source_frames in plan.frames.values() for frame in source_frames}
    dataset_licenses = sorted({get_dataset_entry(frame.dataset).license for frame in frames})
    return Provenance(
        trained_on=f"{len(frames):,} training images of {plan.recipe}",
        keys=tuple(key for frame in frames for key in frame.keys),
        complete=True,
        licences=tuple(filter(None, [config.licence, *dataset_licenses])),
    )


def _build_preprocessor(
    name: str, network_config: NetworkConfig, imgsz: int | None
) -> CheckpointComponent[BatchPreprocessor]:
    network = network_config.network
    settings = complete_preprocessor_settings(network, network_config.settings)
    return build_preprocessor_component(
        ComponentMetadata(name=name, network=network, settings=settings, imgsz=imgsz, origin=UNTRAINED_PROVENANCE)
    )


def _build_plugin_preprocessor(
    config: TrainingConfig, network_config: NetworkConfig, imgsz: int
) -> CheckpointComponent[BatchPreprocessor]:
    source = load_network_source(network_config.network)
    preprocessor = build_plugin_component(source, config.name, network_config.settings, imgsz)
    network = preprocessor.module
    assert isinstance(network, PluginNetwork)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError(f"{source.name} has no trainable parameters. `eval --preprocessor` runs it without training.")
    if config.objective == "detection" and not network.follows_detector_size:
        raise UserError(
            f"{source.name} defines `working_size`, but `objective: detection` runs it at the detector's input size. "
            "Resize inside `forward` instead."
        )
    defines_loss = callable(getattr(network.module, "compute_loss", None))
    if config.loss == "own" and not defines_loss:
        raise UserError(f"`loss: own` needs a method compute_loss(degraded, clear), which {source.name} lacks.")
    has_own_loss = config.objective == "restoration" and config.loss in (None, "own") and defines_loss
    return _replace_metadata(preprocessor, code=replace(source.code, has_own_loss=has_own_loss))


def _load_initial_weights(
    preprocessor: CheckpointComponent[BatchPreprocessor], initial: CheckpointComponent[BatchPreprocessor]
) -> CheckpointComponent[BatchPreprocessor]:
    """Return `preprocessor` with the weights and provenance of `initial`, if their network and settings match."""
    metadata, init_metadata = preprocessor.metadata, initial.metadata
    settings, init_settings = metadata.settings, init_metadata.settings
    if not init_metadata.code:
        init_settings = complete_preprocessor_settings(init_metadata.network, init_settings)
        settings = {key: value for key, value in settings.items() if key not in INHERITED_SETTINGS} | {
            key: value for key, value in init_settings.items() if key in INHERITED_SETTINGS
        }
    if init_metadata.network != metadata.network or init_settings != settings:
        logger.info(
            "The initial checkpoint's %s has another network or settings, so %s starts from random weights.",
            init_metadata.name,
            metadata.name,
        )
        return preprocessor
    if settings != metadata.settings:
        preprocessor = build_preprocessor_component(replace(metadata, settings=init_settings))
    load_weights_into(preprocessor.module, initial.module.state_dict(), f"The checkpoint of {init_metadata.name}")
    return _replace_metadata(preprocessor, origin=init_metadata.origin, training=_get_training_summary(init_metadata))


def _build_detector(
    config: TrainingConfig, sampler: TrainingSampler, init_checkpoint: Checkpoint, uses_detector: bool
) -> CheckpointComponent[TrainableDetector] | None:
    """Return the frozen detector of `config`, the detector of `init_checkpoint`, a new detector, or None."""
    if config.frozen == "none":
        return None
    if config.frozen:
        frozen_detector = open_weights(config.frozen, sampler.suite).detector
        if not frozen_detector:
            raise UserError(f"{config.frozen} contains no detector.")
        # A missing class must fail before training, not in the evaluation after it.
        sampler.suite.plan.labelling.adapt_to_detector(frozen_detector.metadata.classes, {})
        return frozen_detector
    if not config.detector:
        return None
    if not uses_detector:
        raise UserError(f"{config.name} trains no detector. Set `frozen` instead of `detector`.")
    if not init_checkpoint.detector:
        return _build_new_detector(config, config.detector, sampler)
    init_metadata = init_checkpoint.detector.metadata
    _check_init_detector(config, config.detector, init_metadata, sampler)
    return _replace_metadata(init_checkpoint.detector, training=_get_training_summary(init_metadata))


def _check_init_detector(
    config: TrainingConfig, expected: NetworkConfig, actual: ComponentMetadata, sampler: TrainingSampler
) -> None:
    """Raise UserError unless the loaded detector `actual` has the network, size and classes that the run will state."""
    is_same_network = expected.network == actual.network and _get_architecture(expected) == _get_architecture(actual)
    if not config.preprocessor and not is_same_network:
        raise UserError(f"{config.init} contains {actual.name}, which {config.name} cannot start from.")
    size = actual.training.get("size", config.size)
    if size != config.size and get_detector_network(actual.network).depends_on_size:
        raise UserError(f"{config.init} contains a detector of {size} size. Add --size {size}, or change --init.")
    label_map = sampler.suite.plan.labelling
    detected_classes = set(map(label_map.get_class, actual.classes))
    if missing_classes := [name for name in label_map.classes if name not in detected_classes]:
        raise UserError(
            f"{config.init} has no class for {', '.join(missing_classes)}, and --init keeps a detector's classes. "
            "Train without --init, or select only its classes in a recipe."
        )


def _build_new_detector(
    config: TrainingConfig, network_config: NetworkConfig, sampler: TrainingSampler
) -> CheckpointComponent[TrainableDetector]:
    network, label_map = network_config.network, sampler.suite.plan.labelling
    imgsz, classes = _compute_input_size(config, sampler.frames), tuple(label_map.classes)
    entry, settings = get_detector_network(network), complete_detector_settings(network, network_config.settings)
    if config.fit_anchors and "anchors" in settings and "anchors" not in network_config.settings:
        box_sizes = np.concatenate(
            [
                convert_xyxy_to_xywh(targets[:, 1:])[:, 2:] * imgsz / max(frame.size)
                for frame, targets in collect_targets(sampler.frames, label_map, classes).items()
            ]
        )
        if len(box_sizes):
            settings["anchors"] = fit_anchors(box_sizes)
    metadata = ComponentMetadata(
        name=entry.get_architecture(settings) or network,
        network=network,
        settings=settings,
        imgsz=imgsz,
        classes=classes,
        origin=replace(UNTRAINED_PROVENANCE, licences=entry.licenses),
    )
    detector = build_detector_component(metadata)
    return _load_pretrained_backbone(detector) if config.pretrained else detector


def _load_pretrained_backbone(
    detector: CheckpointComponent[TrainableDetector],
) -> CheckpointComponent[TrainableDetector]:
    name, license_name = detector.module.load_pretrained_backbone()
    licenses = (f"{license_name} ({name})",) if license_name else ()
    provenance = replace(UNTRAINED_PROVENANCE, trained_on=f"timm's pretraining of {name}", licences=licenses)
    return _replace_metadata(detector, origin=provenance)


def _compute_input_size(config: TrainingConfig, frames: list[Frame]) -> int:
    """Return `config.imgsz`, reduced until the frame of median aspect ratio has at most `config.max_pixels`."""
    if config.max_pixels is None:
        return config.imgsz
    sizes = sorted((frame.size for frame in frames), key=lambda size: min(size) / max(size))
    median_size = sizes[len(sizes) // 2]
    long_edge = min((config.max_pixels * max(median_size) / min(median_size)) ** 0.5, max(median_size), config.imgsz)
    return max(int(long_edge) // CANVAS_STRIDE * CANVAS_STRIDE, CANVAS_STRIDE)

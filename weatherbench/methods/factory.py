"""Builds a method from specs, checkpoints or Python objects."""

from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from msgspec import structs

from weatherbench.errors import UserError, build_unknown_name_error, get_by_name
from weatherbench.methods.checkpoints import MAX_IMGSZ, MIN_IMGSZ, Checkpoint, ComponentMetadata, read_checkpoint
from weatherbench.methods.components import LoadedComponent, PreprocessorSize
from weatherbench.methods.contracts import BatchDetector, Detector, Preprocessor
from weatherbench.methods.detectors.adapter import BuiltInDetector
from weatherbench.methods.input_size import override_input_size
from weatherbench.methods.method import Method
from weatherbench.methods.network_sources import NetworkSource, load_network_source, register_network_object
from weatherbench.methods.network_specs import get_object_name, is_plugin_network
from weatherbench.methods.plugin_adapters import load_plugin_detector, load_plugin_preprocessor
from weatherbench.methods.plugin_networks import attach_network_code, load_state_dict_component, reject_random_weights
from weatherbench.methods.provenance import Provenance
from weatherbench.methods.published_weights import resolve_published_spec
from weatherbench.methods.replicas import has_device_weights
from weatherbench.methods.weights import is_weights_spec, list_method_names, open_weights
from weatherbench.registry.components import DETECTORS, PREPROCESSORS, LoaderEntry
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import InferenceSettings, MethodInfo, Precision
from weatherbench.suites.suite import Suite
from weatherbench.torch_utils.devices import resolve_devices
from weatherbench.torch_utils.tensor_files import has_header
from weatherbench.utils.paths import require_file
from weatherbench.utils.plugins import wrap_external_errors
from weatherbench.utils.progress import logger
from weatherbench.utils.specs import Spec, parse_spec

type ComponentKind = Literal["preprocessor", "detector"]


def load_method(
    method: str | None = None,
    *,
    preprocessor: str | Preprocessor | torch.nn.Module | None = None,
    detector: str | Detector | BatchDetector | None = None,
    weights: str | Path | None = None,
    preprocessor_weights: str | Path | None = None,
    preprocessor_settings: Mapping[str, Any] | None = None,
    recipe: Suite | str | None = None,
    name: str | None = None,
    imgsz: int | None = None,
    conf: float = InferenceSettings().conf,
    nms_iou: float | None = None,
    class_map: Mapping[str, str] | None = None,
    precision: Precision = "float32",
    device: str = "auto",
    trained_on: str | None = None,
    trained_ids: Collection[str] | None = None,
    preprocessor_size: PreprocessorSize | None = None,
    download: bool = False,
) -> Method:
    """Load a preprocessor and a detector as a `Method`.

    Args:
        method: The name of a trained pair of preprocessor and detector.
        preprocessor: A spec or an object that replaces the checkpoint's preprocessor; "none" for no preprocessor.
        detector: A spec or an object that replaces the checkpoint's detector; "none" measures image quality alone.
        weights: The checkpoint file. None selects the weights of `method` last trained for `recipe`.
        preprocessor_weights: The weights of `preprocessor`, which is then your own module, class or factory: a plain
            state dict, or a checkpoint of `train`, whose detector is used unless another is named.
        preprocessor_settings: The keyword arguments of that class or factory, for a plain state dict.
        recipe: A recipe's name, or an open suite, whose source must then match too.
        name: The method's name in records. None derives it from the components.
        imgsz: The long edge of the detector's input in pixels. None keeps the detector's default.
        conf: The score threshold, in [0, 1).
        nms_iou: The IoU threshold of NMS, in [0, 1]. None keeps the detector's default.
        class_map: Suite class names by detector class name, for names that do not match by themselves.
        precision: The dtype of autocast; "float32" disables it.
        device: A torch device such as "cpu" or "cuda:1"; several, such as "cuda:0,cuda:1"; or "auto", for one GPU if
            there is any.
        trained_on: A description of the training data, for weights that do not record it.
        trained_ids: The ids of the training images, for weights that do not record them.
        preprocessor_size: Runs a preprocessor network at the size of the detector's input or of the source's images.
            None keeps the network's default.
        download: Whether to download the published weights that `preprocessor` names as NAME:VARIANT, if missing.
    """
    arguments = dict(locals())
    _validate_inference_arguments(imgsz, conf, nms_iou, precision)
    torch_device, *replica_devices = resolve_devices(device)
    if isinstance(preprocessor, str):
        preprocessor = resolve_published_spec(preprocessor, download)
    checkpoint = _open_checkpoint(method, weights, recipe)
    own_network = None
    if preprocessor_weights or preprocessor_settings:
        own_checkpoint = _open_preprocessor_weights(preprocessor, preprocessor_weights, preprocessor_settings or {})
        own_network = own_checkpoint.preprocessor
        checkpoint = checkpoint if checkpoint.components else own_checkpoint
    elif checkpoint.preprocessor and _names_stored_network(preprocessor, checkpoint.preprocessor.metadata):
        own_network = attach_network_code(checkpoint.preprocessor, _load_named_source(preprocessor))
    if detector is None and not checkpoint.detector:
        cause = "Name a detector with --detector or --method."
        if checkpoint.components:
            cause = f"The checkpoint of {checkpoint.name} holds no detector. Name one with --detector."
        raise UserError(f"{cause} `--detector none` measures image quality alone.")

    components: dict[ComponentKind, LoadedComponent] = {}
    specs: dict[ComponentKind, object] = {"preprocessor": preprocessor, "detector": detector}
    for kind, spec in specs.items():
        component: LoadedComponent | None
        if kind == "preprocessor" and own_network:
            component = own_network.load_for_inference()
        elif spec is None:
            component = _load_from_checkpoint(checkpoint, kind)
        else:
            component = _load_spec(kind, spec, recipe, device)
        if component:
            components[kind] = _declare_training_data(component, trained_on, trained_ids)
    if preprocessor_size and "preprocessor" in components:
        has_detector = "detector" in components
        components["preprocessor"] = override_input_size(components["preprocessor"], preprocessor_size, has_detector)
    loaded_preprocessor, loaded_detector = components.get("preprocessor"), components.get("detector")

    inference = InferenceSettings(conf=conf, nms_iou=None, precision=precision)
    if loaded_detector:
        inference = _configure_detector(loaded_detector, inference, imgsz, nms_iou)
    for component in components.values():
        if isinstance(component.model, torch.nn.Module):
            with wrap_external_errors(component.info.name):
                component.model.eval().to(torch_device)

    if not any(map(has_device_weights, components.values())):
        replica_devices = []

    is_whole_checkpoint = own_network and checkpoint.preprocessor and own_network.metadata.name == checkpoint.name
    if (preprocessor is None or is_whole_checkpoint) and detector is None:
        name = name or checkpoint.name
    component_names = [component.info.name for component in (loaded_preprocessor, loaded_detector) if component]
    info = MethodInfo(
        name=name or " + ".join(component_names) or "none",
        preprocessor=loaded_preprocessor.info if loaded_preprocessor else None,
        detector=loaded_detector.info if loaded_detector else None,
        inference=inference,
        class_map=dict(class_map or {}),
    )
    return Method(info, loaded_preprocessor, loaded_detector, torch_device, arguments, tuple(replica_devices))


def _validate_inference_arguments(imgsz: int | None, conf: float, nms_iou: float | None, precision: str) -> None:
    if not 0 <= conf < 1:
        raise UserError(f"conf must be in [0, 1), got {conf}.")
    if nms_iou is not None and not 0 <= nms_iou <= 1:
        raise UserError(f"nms_iou must be in [0, 1], got {nms_iou}.")
    if imgsz is not None and not MIN_IMGSZ <= imgsz <= MAX_IMGSZ:
        raise UserError(f"imgsz must be in [{MIN_IMGSZ}, {MAX_IMGSZ}], got {imgsz}.")
    get_by_name("precision", precision, dict.fromkeys(get_args(Precision)))


def _configure_detector(
    component: LoadedComponent, inference: InferenceSettings, imgsz: int | None, nms_iou: float | None
) -> InferenceSettings:
    """Set `imgsz` on the detector of `component`, and return `inference` with that detector's defaults and limits."""
    detector = component.model
    if not isinstance(detector, BatchDetector):
        return inference
    if nms_iou is not None and detector.default_nms_iou is None:
        raise UserError(f"The detector {component.info.name} takes no --nms-iou: weatherbench runs no NMS for it.")
    if imgsz and imgsz != detector.imgsz:
        with wrap_external_errors(component.info.name):
            detector.imgsz = _round_to_stride(imgsz, detector)
    max_detections = inference.max_detections
    if isinstance(detector, BuiltInDetector) and detector.max_output_rows:
        max_detections = min(max_detections, detector.max_output_rows)
    return structs.replace(
        inference,
        imgsz=detector.imgsz,
        nms_iou=detector.default_nms_iou if nms_iou is None else nms_iou,
        max_detections=max_detections,
    )


def _round_to_stride(imgsz: int, detector: BatchDetector) -> int:
    if not isinstance(detector, BuiltInDetector):
        return imgsz
    rounded_imgsz = Size(imgsz, imgsz).round_up_to_stride(detector.stride).width
    if rounded_imgsz != imgsz:
        logger.info("imgsz %d is rounded up to %d, a multiple of the stride %d.", imgsz, rounded_imgsz, detector.stride)
    return rounded_imgsz


def _open_checkpoint(method: str | None, weights: str | Path | None, suite_or_recipe: Suite | str | None) -> Checkpoint:
    """Return an empty checkpoint if neither `method` nor `weights` is set."""
    if method:
        return open_weights(f"{method}:{weights}" if weights else method, suite_or_recipe)
    return read_checkpoint(weights) if weights else Checkpoint("")


def _open_preprocessor_weights(network: object, file: str | Path | None, settings: Mapping[str, Any]) -> Checkpoint:
    """Return the checkpoint or plain state dict in `file`, with the user's `network` as its runnable preprocessor."""
    if not file:
        raise UserError("--preprocessor-settings needs --preprocessor-weights: untrained networks are never scored.")
    if network is None or (isinstance(network, str) and not _is_network_spec(network)):
        raise UserError(
            "--preprocessor-weights needs your own network, as --preprocessor file.py:Class. "
            "A built-in one takes its weights as --preprocessor NAME:FILE."
        )
    path, source = require_file(str(file), "weights file"), _load_named_source(network)
    if not has_header(path):
        return Checkpoint(source.name, load_state_dict_component(source, settings, path))
    checkpoint = read_checkpoint(path)
    if not checkpoint.preprocessor or not checkpoint.preprocessor.metadata.code:
        raise UserError(f"{path} holds no user-defined network. Give it as --weights.")
    if settings:
        raise UserError(f"{path} stores its network's settings. Remove --preprocessor-settings.")
    return Checkpoint(checkpoint.name, attach_network_code(checkpoint.preprocessor, source), checkpoint.detector)


def _is_network_spec(spec: str) -> bool:
    """Return whether `spec` names a user's code, and not a loader or trained weights."""
    name, argument = parse_spec(spec)
    return is_plugin_network(spec) and (argument is None or not (name in PREPROCESSORS or is_weights_spec(spec)))


def _names_stored_network(spec: object, metadata: ComponentMetadata) -> bool:
    """Return whether `spec` is the class or factory of the user's network of `metadata`, and so no replacement."""
    if not metadata.code:
        return False
    if isinstance(spec, str):
        return _is_network_spec(spec) and get_object_name(spec) == get_object_name(metadata.network)
    return getattr(spec, "__name__", None) == get_object_name(metadata.network)


def _load_named_source(network: object) -> NetworkSource:
    return load_network_source(network if isinstance(network, str) else register_network_object(network))


def _load_from_checkpoint(checkpoint: Checkpoint, kind: ComponentKind) -> LoadedComponent | None:
    if kind == "preprocessor" and checkpoint.preprocessor:
        return attach_network_code(checkpoint.preprocessor).load_for_inference()
    return checkpoint.components[kind].load_for_inference() if kind in checkpoint.components else None


def _load_spec(
    kind: ComponentKind, spec: object, suite_or_recipe: Suite | str | None, device: str
) -> LoadedComponent | None:
    """Load `spec`: "none", a registered loader, trained weights, a plug-in, or a Python object."""
    if spec == "none":
        return None
    if isinstance(spec, str):
        registry = DETECTORS if kind == "detector" else PREPROCESSORS
        name, argument = parse_spec(spec)
        if entry := registry.get(name):
            if entry.argument and not argument:
                raise UserError(f"The {kind} {name} is written as {name}:{entry.argument}.")
            return _call_loader(entry, argument or "", device)
        if is_weights_spec(spec):
            if not (component := _load_from_checkpoint(open_weights(spec, suite_or_recipe), kind)):
                raise UserError(f"{spec} holds no {kind}.")
            return component
        if kind == "preprocessor" and argument is None and not spec.endswith(".py") and is_plugin_network(spec):
            raise UserError(f"The network {spec} has no weights. Train it, or add --preprocessor-weights FILE.")
        if argument is None or Path(spec).suffix in (".pt", ".onnx"):
            forms = [str(Spec(key, entry.argument or None)) for key, entry in registry.items()]
            raise build_unknown_name_error(kind, spec, ["none", *forms, *list_method_names(), "file.py:object"])
        if kind == "preprocessor":
            reject_random_weights(spec)
    return load_plugin_detector(spec) if kind == "detector" else load_plugin_preprocessor(spec)


def _call_loader(entry: LoaderEntry, argument: str, device: str) -> LoadedComponent:
    module_name, function_name = parse_spec(entry.loader)
    loader = getattr(import_module(f"weatherbench.methods.{module_name}"), str(function_name))
    if entry.takes_device:
        return loader(argument, device=resolve_devices(device)[0], require_device=device != "auto")
    return loader(argument)


def _declare_training_data(
    component: LoadedComponent, trained_on: str | None, trained_ids: Collection[str] | None
) -> LoadedComponent:
    provenance = Provenance(
        trained_on=component.info.trained_on,
        keys=tuple(component.trained_keys or ()),
        complete=component.trained_keys is not None and component.keys_complete,
    )
    return provenance.with_declaration(trained_on, trained_ids).attach_to(component)

"""The description of a method in a record. Importing this needs no torch."""

from typing import Literal

from msgspec import Struct, field

from weatherbench.structures.images import Size

Precision = Literal["float32", "float16", "bfloat16"]


class InferenceSettings(Struct, frozen=True, kw_only=True):
    """The settings that affect a score."""

    imgsz: int | None = None
    conf: float = 0.001  # scores above this are kept
    nms_iou: float | None = 0.7
    max_detections: int = 300
    precision: Precision = "float32"


class ComponentInfo(Struct, frozen=True, kw_only=True):
    """A preprocessor or a detector."""

    name: str  # short, and free of the user's directories
    sha256: str | None = None  # of its weights, or of a plug-in's source file
    parameters: int | None = None
    licence: str | None = None
    trained_on: str | None = None  # None is "training data unknown"; "nothing" where there are no weights
    config: dict[str, object] = field(default_factory=dict)  # how it was built and trained, budget included


class MethodInfo(Struct, frozen=True, kw_only=True):
    """The components of a method, and the settings that it ran with."""

    name: str
    preprocessor: ComponentInfo | None = None
    detector: ComponentInfo | None = None
    inference: InferenceSettings | None = None  # None for predictions made elsewhere
    class_map: dict[str, str] = field(default_factory=dict)  # the detector's names to the suite's
    preprocessor_size: Size | None = None  # set if the preprocessor reduces images below the detector's input size

    @property
    def components(self) -> list[ComponentInfo]:
        return [component for component in (self.preprocessor, self.detector) if component]


def identify_component(component: ComponentInfo | None) -> tuple[str | None, str] | None:
    """Return a key that is equal for the same weights. A plug-in needs its name too: its hash is that of its file."""
    if component is None:
        return None
    needs_name = ":" in component.name or not component.sha256
    return component.sha256, component.name if needs_name else ""


def is_matching_baseline(candidate: MethodInfo, method: MethodInfo) -> bool:
    """Return whether `candidate` is the detector of `method` without a preprocessor, with the same settings."""
    return (
        candidate.preprocessor is None
        and identify_component(candidate.detector) == identify_component(method.detector)
        and (candidate.inference, candidate.class_map) == (method.inference, method.class_map)
    )


def describe_preprocessor_size(method: MethodInfo) -> str | None:
    """Return the sentence that a table of `method`'s scores must show if its preprocessor downscales, else None."""
    if method.preprocessor is None or method.preprocessor_size is None:
        return None
    width, height = method.preprocessor_size
    return (
        f"The preprocessor {method.preprocessor.name} reduces images to {width} × {height} pixels, smaller than the "
        "detector's input size, so the scores include that loss of resolution."
    )

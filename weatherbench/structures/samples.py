"""Annotations, frames and samples."""

from dataclasses import dataclass

from msgspec import Struct

from weatherbench.structures.images import Image, PixelRange, Size


class Annotation(Struct, frozen=True, omit_defaults=True, gc=False):
    """One ground-truth box, with the label name that its source gives it."""

    name: str
    xyxy: tuple[float, float, float, float]
    difficult: bool = False
    crowd: bool = False
    occlusion: int = 0  # KITTI's 0 to 3
    truncation: float = 0.0  # the fraction outside the image
    distance: float | None = None  # meters from the camera


class Frame(Struct, frozen=True, omit_defaults=True):
    """One labeled image, without its pixels."""

    id: str
    number: int  # its image_id in COCO files
    size: Size
    sha256: str  # of the source file
    boxes: tuple[Annotation, ...]
    group: str = ""  # related frames, such as those of one drive, share it
    dataset: str = ""  # the public data set in which `id` names this image, however it is encoded
    depth: str = ""  # a hash of its scan, depth map or depth model, and of its camera
    pixel_range: PixelRange | None = None  # set where the user gave one and the file has more than 8 bits per channel

    @property
    def keys(self) -> tuple[str, ...]:
        """Identifiers of the source image: two frames with a key in common show the same image."""
        return (self.sha256[:16], f"{self.dataset}/{self.id}") if self.dataset else (self.sha256[:16],)


@dataclass(frozen=True)
class Sample:
    """A frame under one condition. The arrays are read-only."""

    frame: Frame
    condition: str
    image: Image
    clear: Image | None  # real weather has no clear reference

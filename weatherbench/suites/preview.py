"""A contact sheet: a few frames under every condition, with their boxes."""

import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from weatherbench.errors import UserError
from weatherbench.ops.boxes import convert_xywh_to_xyxy
from weatherbench.ops.visualization import Color, get_class_color, plot_boxes
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import LabelMap
from weatherbench.structures.samples import Sample
from weatherbench.suites.image_directories import is_dataset_image_directory
from weatherbench.suites.stored import StoredSuite
from weatherbench.suites.suite import Suite
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.generated_files import check_replaceable, write_generated_files

DEFAULT_OUTPUT = "preview.png"  # the readers skip it at the top of a source
TILE_SIZE = Size(560, 340)
TILE_GAP_PIXELS = 8
CAPTION_HEIGHT = 22
MAX_COLUMNS = 12
IGNORED_COLOR: Color = (170, 170, 170)


class _Tile(NamedTuple):
    caption: str
    image: Pillow.Image


def preview(suite: Suite, out: str | Path = DEFAULT_OUTPUT, frames: int = 3) -> Path:
    """Write a contact sheet of `suite` to the PNG or JPEG file `out`, and return its path.

    It has a row for each condition and a column for each of the first `frames` frames. Ignored boxes are gray.
    """
    out, plan = Path(out), suite.plan
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"The preview {out} must be a .png or .jpg file.")
    check_replaceable(out)
    if _is_image_directory(out.resolve().parent, suite) and out.resolve() != Path.cwd() / DEFAULT_OUTPUT:
        raise UserError(f"{out} would be among the data set's images, and be read as one. Choose another --out.")
    column_count = min(frames, MAX_COLUMNS)
    rows = [
        [_render_tile(suite.sample(name, frame.id), plan.labelling) for frame in plan.frames_of(name)[:column_count]]
        for name in plan.conditions
    ]
    buffer = io.BytesIO()
    _compose_sheet(rows).save(buffer, "PNG" if out.suffix.lower() == ".png" else "JPEG", quality=92, compress_level=1)
    write_generated_files({out: buffer.getvalue()})
    return out


def _compose_sheet(rows: list[list[_Tile]]) -> Pillow.Image:
    cell_width = max(tile.image.width for row in rows for tile in row) + TILE_GAP_PIXELS
    cell_height = max(tile.image.height for row in rows for tile in row) + CAPTION_HEIGHT + TILE_GAP_PIXELS
    sheet = Pillow.new(
        "RGB", (TILE_GAP_PIXELS + cell_width * max(map(len, rows)), TILE_GAP_PIXELS + cell_height * len(rows)), "white"
    )
    canvas, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for row_index, row in enumerate(rows):
        for column_index, tile in enumerate(row):
            left, top = TILE_GAP_PIXELS + column_index * cell_width, TILE_GAP_PIXELS + row_index * cell_height
            canvas.text((left, top), tile.caption, "black", font)
            sheet.paste(tile.image, (left, top + CAPTION_HEIGHT))
    return sheet


def _is_image_directory(directory: Path, suite: Suite) -> bool:
    """Return whether the resolved path `directory` holds images of `suite`, or of another split of its data set."""
    if is_dataset_image_directory(directory, [frame for frames in suite.plan.frames.values() for frame in frames]):
        return True
    if isinstance(suite, StoredSuite):
        return directory.name == "images" and directory.is_relative_to(suite.directory.resolve())
    parents = {path.parent for path in suite.paths.values()} if isinstance(suite, SyntheticSuite) else set()
    return any(parent.resolve() == directory for parent in parents)


def _render_tile(sample: Sample, label_map: LabelMap) -> _Tile:
    ground_truth = GroundTruth.from_frames([sample.frame], label_map)
    boxes = []
    for xyxy, label, kind in zip(
        convert_xywh_to_xyxy(ground_truth.xywh), ground_truth.label, ground_truth.kind, strict=True
    ):
        if kind == AnnotationKind.OBJECT:
            boxes.append((xyxy, get_class_color(label), ground_truth.classes[label]))
        else:
            boxes.append((xyxy, IGNORED_COLOR, ""))
    image = plot_boxes(sample.image, sample.frame.size, TILE_SIZE, boxes)
    return _Tile(f"{sample.condition}   {sample.frame.id}", image)

"""Converts a source's entries to frames, which have an image size, a content hash and boxes in pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from weatherbench.datasets.bit_depth import get_unknown_range_reason
from weatherbench.datasets.file_index import read_indexed_files
from weatherbench.datasets.label_sizes import LABEL_SIZES, find_fitting_sizes, has_size_mismatch, infer_label_size
from weatherbench.datasets.source import SourceEntry
from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.ops.image_io import MAX_FILE_BYTES, ImageHeader, has_high_bit_depth, read_image_header
from weatherbench.ops.pixel_ranges import PixelRangeOption, parse_pixel_range
from weatherbench.structures.images import Size
from weatherbench.structures.samples import Annotation, Frame
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.paths import is_safe_file_name
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_bytes


class _ImageFile(NamedTuple):
    entry: SourceEntry
    header: ImageHeader
    sha256: str
    has_high_bit_depth: bool


def assign_image_numbers(entries: Iterable[SourceEntry]) -> list[SourceEntry]:
    """Return `entries` sorted by id, each with a `coco_id`.

    It is the source's own if all entries have one, else the id if all are distinct integers, else the 1-based index.
    """
    entries = sorted(entries, key=lambda entry: entry.id)
    entries_by_folded_id: dict[str, SourceEntry] = {}
    for entry in entries:
        if not is_safe_file_name(entry.id):
            raise UserError(f"{entry.labels}: the image id {entry.id!r} is not a valid file name. Rename it.")
        duplicate = entries_by_folded_id.setdefault(entry.id.casefold(), entry)  # as on case-insensitive file systems
        if duplicate is not entry:
            first_path, second_path = duplicate.image or duplicate.labels, entry.image or entry.labels
            raise UserError(f"{first_path} and {second_path} have the same id.")
    if all(entry.coco_id is not None for entry in entries):
        return entries
    numbers = [int(entry.id) for entry in entries if entry.id.isdecimal() and int(entry.id) < 2**53]
    if len(set(numbers)) < len(entries):
        numbers = list(range(1, len(entries) + 1))
    return [replace(entry, coco_id=number) for entry, number in zip(entries, numbers, strict=True)]


def open_frames(
    entries: Sequence[SourceEntry],
    dataset: str,
    all_entries: Sequence[SourceEntry] = (),
    *,
    label_size: str | None = None,
    pixel_range: PixelRangeOption = None,
    needs_pixels: bool = True,
) -> list[Frame]:
    """Return a frame for each of `entries`, with its boxes in the image's pixels and clipped to the image.

    `dataset` is the name of the public data set that the entries belong to, or empty.
    `label_size` says which size the boxes refer to where the labels state another than the image's: `stated` or
    `image`. `pixel_range` applies to files with more than 8 bits per channel. Where either is needed but None, it is
    inferred from `entries` and `all_entries`, the split that they were selected from, or a UserError is raised.
    Without `needs_pixels`, an unknown pixel range is not an error.
    """
    if label_size is not None and label_size not in LABEL_SIZES:
        raise build_unknown_name_error("label_size", label_size, LABEL_SIZES)
    bounds = parse_pixel_range(pixel_range)
    files = _read_image_files(entries)
    if needs_pixels and bounds is None:
        _check_default_pixel_range(files, all_entries)
    if label_size != "image":
        _check_orientations(files)
    scaled_ids = _find_ids_to_scale(files, all_entries, label_size)
    frames = []
    for entry, header, content_hash, is_high_depth in files:
        box_size = entry.stated_size if entry.id in scaled_ids else None
        boxes = tuple(_convert_to_pixels(box, entry, header.size, box_size) for box in entry.boxes)
        frame = Frame(entry.id, entry.coco_id or 0, header.size, content_hash, boxes, entry.group, dataset)
        frames.append(replace(frame, pixel_range=bounds) if is_high_depth else frame)
    return frames


def _read_image_files(entries: Sequence[SourceEntry]) -> list[_ImageFile]:
    """Return the image file of each of `entries`, or raise a UserError for the first that is invalid or missing."""
    paths = [entry.image for entry in takewhile(lambda entry: entry.image, entries) if entry.image]
    metadata = read_indexed_files(_read_image_metadata, paths, map_function=map_in_threads)
    if len(paths) < len(entries):
        entry = entries[len(paths)]
        raise UserError(f"{entry.labels} lists the image {entry.id!r}, which is not there.")
    return [_ImageFile(entry, *values) for entry, values in zip(entries, metadata, strict=True)]


def _read_image_metadata(path: Path) -> tuple[ImageHeader, str, bool]:
    """Return the header of the image at `path`, its SHA-256, and whether it has more than 8 bits per channel."""
    data = read_bytes(path, MAX_FILE_BYTES)
    return read_image_header(data, path), hash_bytes(data), has_high_bit_depth(data, path)


def _check_default_pixel_range(files: list[_ImageFile], all_entries: Sequence[SourceEntry]) -> None:
    paths = [file.entry.image for file in files if file.entry.image and file.has_high_bit_depth]
    if paths and (reason := get_unknown_range_reason(paths, [entry.image for entry in all_entries if entry.image])):
        raise UserError(
            f"{reason}. Give the value of white with --pixel-range MAX (or MIN,MAX): for example 4095 for 12-bit data, "
            "or 65535 for dark 16-bit data."
        )


def _check_orientations(files: list[_ImageFile]) -> None:
    for entry, (size, is_rotated, _), *_ in files:
        if is_rotated and size.width != size.height and entry.stated_size == (size.height, size.width):
            raise UserError(
                f"{entry.image} is rotated by its EXIF tag, but {entry.labels} states its unrotated size, so the "
                "orientation of the boxes is ambiguous. Remove the tag if they refer to the unrotated image; else give "
                "--label-size image."
            )


def _find_ids_to_scale(files: list[_ImageFile], all_entries: Sequence[SourceEntry], label_size: str | None) -> set[str]:
    """Return the ids of the images whose boxes refer to the stated size. Equal pairs of sizes are decided together."""
    groups: dict[tuple[Size, Size], list[SourceEntry]] = defaultdict(list)
    for entry, header, *_ in files:
        if entry.stated_size and has_size_mismatch(entry, header.size):
            groups[entry.stated_size, header.size].append(entry)
    opened_ids = {file.entry.id for file in files}
    unselected = [entry for entry in all_entries if entry.id not in opened_ids and entry.image and entry.boxes]
    ids_by_label_size: dict[str, set[str]] = defaultdict(set)
    for (stated_size, image_size), entries in groups.items():
        evidence = entries
        if label_size is None and len(find_fitting_sizes(entries, stated_size, image_size)) > 1:
            related = _read_image_files([entry for entry in unselected if entry.stated_size == stated_size])
            evidence = entries + [file.entry for file in related if file.header.size == image_size]
        decision = label_size or infer_label_size(evidence, stated_size, image_size)
        ids_by_label_size[decision].update(entry.id for entry in entries)
    for decision, ids in ids_by_label_size.items():
        logger.info(
            "%d images differ from the size that their labels state; using --label-size %s.", len(ids), decision
        )
    return ids_by_label_size["stated"]


def build_frame_without_image(entry: SourceEntry) -> Frame:
    """Return a frame for `entry` without opening its image. The boxes are neither scaled nor clipped."""
    return Frame(entry.id, entry.coco_id or 0, entry.stated_size or Size(0, 0), "", tuple(entry.boxes), entry.group)


def _convert_to_pixels(box: Annotation, entry: SourceEntry, size: Size, box_size: Size | None) -> Annotation:
    """Return `box` clipped to an image of `size`, after scaling it from `box_size` if that is given."""
    # Scalar arithmetic, unlike ops/boxes.py: these exact operations and Python's rounding determine fingerprints.
    left, top, right, bottom = box.xyxy
    is_inside_image = 0 <= left <= right <= size.width and 0 <= top <= bottom <= size.height
    if is_inside_image and not (box_size or entry.has_normalized_boxes):
        return box
    edge_lengths = (*size, *size)
    xyxy: Sequence[float] = box.xyxy
    if box_size:
        xyxy = [value / length for value, length in zip(xyxy, (*box_size, *box_size), strict=True)]
    if box_size or entry.has_normalized_boxes:
        xyxy = [round(value * length, 3) for value, length in zip(xyxy, edge_lengths, strict=True)]
    if xyxy[0] > size.width or xyxy[1] > size.height or min(xyxy[2:]) < 0:
        raise UserError(
            f"{entry.labels}: a {box.name} at {tuple(xyxy)} lies wholly outside {entry.image}, which is "
            f"{size.width} × {size.height}. Were the labels made for another size?"
        )
    clipped = tuple(float(min(max(value, 0), length)) for value, length in zip(xyxy, edge_lengths, strict=True))
    return replace(box, xyxy=clipped)

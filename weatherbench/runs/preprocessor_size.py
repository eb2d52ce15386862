"""The size to which a record's preprocessor reduces images, where that is below the detector's input size."""

from msgspec import UNSET
from msgspec.structs import replace

from weatherbench.runs.record import Record


def get_legacy_preprocessor_size(record: Record) -> int | None:
    """Return the reduced long edge in pixels for a `record` from before `MethodInfo.preprocessor_size`, or None.

    In those records, a network ran at the `imgsz` that it was trained at.
    """
    if record.preprocessor_long_edge is not UNSET:
        return record.preprocessor_long_edge
    method = record.method
    if record.scoring_version > 1 or not (method.preprocessor and method.detector and method.inference):
        return None
    long_edge = method.preprocessor.config.get("imgsz")
    return long_edge if isinstance(long_edge, int) and long_edge < (method.inference.imgsz or 0) else None


def store_legacy_preprocessor_size(record: Record) -> Record:
    """Return `record` with its legacy size in a field, since rescoring replaces the version that implies that size."""
    long_edge = get_legacy_preprocessor_size(record)
    return record if long_edge is None else replace(record, preprocessor_long_edge=long_edge)


def format_preprocessor_size(record: Record) -> str | None:
    """Return the reduced size of `record`'s preprocessor, such as "640 × 200 px", or None if it reduces nothing."""
    if size := record.method.preprocessor_size:
        return f"{size.width} × {size.height} px"
    long_edge = get_legacy_preprocessor_size(record)
    return f"{long_edge} px" if long_edge else None

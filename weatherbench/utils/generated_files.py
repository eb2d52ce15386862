"""Writes reports, plots and previews, and replaces only unedited earlier ones.

Each file embeds a checksum of its own content, so it is recognized after a copy, a commit or a CRLF checkout.
"""

import re
import zlib
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_bytes

CHECKSUM_PLACEHOLDER = "weatherbench-checksum:" + "0" * 16
_HEADER = f"Written by weatherbench, {CHECKSUM_PLACEHOLDER}"
SIGNATURE_COMMENT = f"<!-- {_HEADER} -->\n"
SIGNATURE_HEADERS = {
    "table": f"{_HEADER}\n\n",
    "md": SIGNATURE_COMMENT,
    "html": SIGNATURE_COMMENT,
    "latex": f"% {_HEADER}\n",
    "csv": "",
}

_CHECKSUM = re.compile(rb"weatherbench-checksum:[0-9a-f]{16}")
_PNG_MAGIC, _JPEG_MAGIC, _PDF_MAGIC = b"\x89PNG", b"\xff\xd8", b"%PDF"
_PNG_END_LENGTH = 12  # of the IEND chunk
_LEGACY_SIGNATURE = b"Written by weatherbench"
_LEGACY_FIRST_LINE = re.compile(
    rb"(<!-- |% )?Written by weatherbench( -->)?\r?\n"
    rb"|method,condition,group,suite,[^\n]*,test_images_trained_on(?!,objects)"
)


def write_generated_files(files: Mapping[Path, str | bytes]) -> None:
    """Write each of `files` with its checksum, or none of them if one would replace an unrelated or edited file.

    Text values must contain `CHECKSUM_PLACEHOLDER`, and bytes must be a PNG, JPEG or PDF file. A legacy output has
    no checksum that could reveal edits, so it is copied to a backup first.
    """
    for path in files:
        check_replaceable(path)
    for path, content in files.items():
        target = path.resolve() if path.is_symlink() else path
        if target.exists() and is_legacy_output(data := read_bytes(target)):
            _write_backup(target, data)
        write_atomic(target, sign_text(content) if isinstance(content, str) else _sign_image(content))


def check_replaceable(path: Path) -> None:
    """Raise `UserError` unless `path` is absent, empty, an unedited output, or a legacy output."""
    if not path.exists():
        return
    data = read_bytes(path) if path.is_file() else None
    if data is not None and (not data or _has_valid_checksum(data) or is_legacy_output(data)):
        return
    cause = (
        "was edited after weatherbench wrote it" if _CHECKSUM.search(data or b"") else "has no weatherbench checksum"
    )
    raise UserError(f"{path} is there already and {cause}. Choose another output path, or move that file away.")


def is_legacy_output(data: bytes) -> bool:
    """Return whether `data` is a report or plot, possibly edited, from a version that embedded no checksum."""
    if data.startswith((_PDF_MAGIC, _PNG_MAGIC)):
        # A paper that includes one of the plots holds the plot's metadata too.
        return data.count(b"/Creator") <= 1 and _LEGACY_SIGNATURE in data and b"/PTEX" not in data
    return _LEGACY_FIRST_LINE.match(data) is not None


def sign_text(text: str) -> str:
    """Return `text` with its embedded checksum, or its `CHECKSUM_PLACEHOLDER`, set to that of its content."""
    data = text.encode()
    return _CHECKSUM.sub(_compute_checksum(data), data, count=1).decode()


def _compute_checksum(data: bytes) -> bytes:
    unsigned = _CHECKSUM.sub(CHECKSUM_PLACEHOLDER.encode(), data, count=1).replace(b"\r\n", b"\n")
    return f"weatherbench-checksum:{hash_bytes(unsigned)[:16]}".encode()


def _has_valid_checksum(data: bytes) -> bool:
    if (match := _CHECKSUM.search(data)) is None:
        return False
    if data.startswith(_PNG_MAGIC):  # the chunk's CRC depends on the checksum
        data = data.replace(_encode_png_comment(match[0]), _encode_png_comment(CHECKSUM_PLACEHOLDER.encode()))
    return match[0] == _compute_checksum(data)


def _sign_image(data: bytes) -> bytes:
    return _insert_comment(data, _compute_checksum(_insert_comment(data, CHECKSUM_PLACEHOLDER.encode())))


def _insert_comment(data: bytes, comment: bytes) -> bytes:
    """Insert `comment` into a PNG, JPEG or PDF file, at an offset where it invalidates no stored offset."""
    if data.startswith(_PNG_MAGIC):
        offset, segment = len(data) - _PNG_END_LENGTH, _encode_png_comment(comment)
    elif data.startswith(_JPEG_MAGIC):  # a COM segment after the JFIF header
        offset, segment = 4 + int.from_bytes(data[4:6]), b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment
    else:
        offset, segment = data.rindex(b"startxref"), b"% " + comment + b"\n"
    return data[:offset] + segment + data[offset:]


def _encode_png_comment(comment: bytes) -> bytes:
    payload = b"Comment\0" + comment
    return len(payload).to_bytes(4) + b"tEXt" + payload + zlib.crc32(b"tEXt" + payload).to_bytes(4)


def _write_backup(path: Path, data: bytes) -> None:
    candidates = (path.with_name(f"{path.name}.bak{index or ''}") for index in count())
    backup_path = next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False))
    write_atomic(backup_path, data)
    logger.warning(
        "%s is from an earlier version of weatherbench, so edits to it cannot be detected. It is now in %s.",
        path,
        backup_path,
    )

"""File names, and the data directory."""

import os
import re
from pathlib import Path

import platformdirs

from weatherbench.errors import UserError

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"
_SAFE_FILE_NAME = re.compile(r"(?!\.|.:)[^/\\\x00-\x1f\ud800-\udfff]{1,200}")


def get_home_directory() -> Path:
    """Return the data directory, which holds downloads, caches and the latest suites and weights."""
    return Path(os.environ.get("WEATHERBENCH_HOME") or platformdirs.user_data_path("weatherbench")).expanduser()


def is_safe_file_name(name: str) -> bool:
    """Return whether `name` is a visible file name that cannot leave its directory on any operating system."""
    return _SAFE_FILE_NAME.fullmatch(name) is not None


def slugify(text: str) -> str:
    """Return `text` as a short file name that needs no quoting."""
    return re.sub(r"[^\w+.]+", "-", text).strip("-.")[-100:].lstrip("-.") or "unnamed"


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` is absent, or holds only lock and temporary files."""
    if not directory.is_dir():
        return not directory.exists()
    return all(
        path.name in (LOCK_FILE, ".DS_Store") or path.match(f".*{PARTIAL_SUFFIX}") for path in directory.iterdir()
    )


def require_file(path: str, description: str) -> Path:
    """Return `path` with `~` expanded, or raise a `UserError` that calls the missing file a `description`."""
    if not (file := Path(path).expanduser()).is_file():
        raise UserError(f"The {description} {path} does not exist.")
    return file

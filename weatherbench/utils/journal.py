"""An append-only log from which an interrupted job resumes."""

from contextlib import suppress
from pathlib import Path

import msgspec

from weatherbench.utils.atomic_write import build_write_error
from weatherbench.utils.serialization import read_bytes


class Journal:
    """Completed work at `path`, one JSON entry per line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read[T](self, schema: type[T]) -> list[T]:
        """Return the entries decoded as `schema`. A truncated line is skipped."""
        entries = []
        for line in read_bytes(self.path, 1 << 40).splitlines() if self.path.exists() else ():
            with suppress(msgspec.DecodeError):
                entries.append(msgspec.json.decode(line, type=schema))
        return entries

    def append(self, entry: object) -> None:
        """Add `entry` on a line of its own."""
        try:
            with self.path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(entry))
        except OSError as error:
            raise build_write_error(self.path, error) from error

    def clear(self) -> None:
        """Delete the journal's file."""
        self.path.unlink(missing_ok=True)

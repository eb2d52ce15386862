"""The parser of specs, the strings that name a component: `NAME`, `NAME:ARGUMENT` or `file.py:object`."""

from pathlib import Path, PureWindowsPath
from typing import NamedTuple


class Spec(NamedTuple):
    """A parsed spec. `str(spec)` returns its text."""

    name: str  # a registered name, a module, or the path of a file
    argument: str | None = None  # the text after the colon; None without a colon

    @property
    def is_python_file(self) -> bool:
        """Whether `name` is the path of a Python file."""
        return self.name.endswith(".py")

    def split_recipe(self) -> tuple[str, str | None]:
        """Return the two parts of a `name` of the form `NAME@RECIPE`. The recipe is None without an `@`."""
        name, separator, recipe = self.name.partition("@")
        return name, recipe if separator else None

    def resolve_name(self, directory: Path) -> "Spec":
        """Return this spec with `name` read as a path relative to `directory`."""
        return self._replace(name=str(directory / Path(self.name).expanduser()))

    def resolve_argument(self, directory: Path) -> "Spec":
        """Return this spec with `argument` read as a path relative to `directory`."""
        return self._replace(argument=str(directory / Path(self.argument or "").expanduser()))

    def __str__(self) -> str:
        return self.name if self.argument is None else f"{self.name}:{self.argument}"


def parse_spec(text: str) -> Spec:
    """Split `text` into a name and an argument.

    `file.py:object` splits at the colon after the file's path, and any other spec at its first colon. The colon of a
    leading Windows drive is part of the name.
    """
    name, _, argument = text.rpartition(":")
    if name.endswith(".py"):
        return Spec(name, argument)
    windows_path = PureWindowsPath(text)
    drive = windows_path.drive if windows_path.is_absolute() else ""
    name, separator, argument = text[len(drive) :].partition(":")
    return Spec(text[: len(drive)] + name, argument if separator else None)

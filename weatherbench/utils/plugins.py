"""The user's own code, named as `file.py:object` or `module:object`."""

import importlib
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.utils.dependencies import mark_hashed_sources, start_tracking, track_reads
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.serialization import read_bytes
from weatherbench.utils.specs import parse_spec

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class LoadedPlugin(NamedTuple):
    target: Any
    name: str  # without the user's directories
    sha256: str  # of the file that defines it
    directory: Path | None  # of the modules that it may import; None for an entry point
    module: ModuleType


class _PluginModules:
    """Swaps the entries of `sys.modules` between plug-ins, since each can have its own `model.py` beside it."""

    def __init__(self) -> None:
        self.directory: Path | None = None
        self.names_before_activation: set[str] = set()
        self.inactive_modules: dict[Path, dict[str, ModuleType]] = {}
        self._lock = Lock()  # the threads of a thread-safe plug-in can activate it at the same time

    def activate_directory(self, directory: Path | None) -> None:
        """Make the modules in `directory` the importable ones. None, for a built-in component, changes nothing."""
        with self._lock:
            if directory is not None and directory != self.directory:
                self._swap_modules(directory)

    def unload_files(self, paths: Collection[str]) -> None:
        """Forget the modules that were imported from `paths`, so that the next import executes them again."""
        with self._lock:
            for modules in (sys.modules, *self.inactive_modules.values()):
                for name, module in modules.copy().items():
                    if getattr(module, "__dict__", {}).get("__file__") in paths:
                        del modules[name]
                        self.names_before_activation.discard(name)

    def _swap_modules(self, directory: Path) -> None:
        if self.directory:
            imported_names = sys.modules.keys() - self.names_before_activation
            plugin_names = [name for name in imported_names if self._is_in_directory(name.partition(".")[0])]
            self.inactive_modules[self.directory] = {name: sys.modules.pop(name) for name in plugin_names}
        self.directory, self.names_before_activation = directory, set(sys.modules)
        sys.modules.update(self.inactive_modules.pop(directory, {}))
        sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]

    def _is_in_directory(self, name: str) -> bool:
        module_spec = getattr(sys.modules.get(name), "__spec__", None)
        paths = [*(module_spec.submodule_search_locations or [module_spec.origin or ""])] if module_spec else []
        return not name.startswith("weatherbench") and any(Path(path).parent == self.directory for path in paths)


plugin_modules = _PluginModules()


def load_plugin(spec: str, directory: Path | None = None) -> LoadedPlugin:
    """Import the object that `spec` names, as `file.py:object` or `module:object`.

    A module is first looked up in `directory`, by default the working directory.
    """
    parsed_spec = parse_spec(spec)
    module_name, attribute = parsed_spec
    if not module_name or not attribute or attribute.endswith(".py"):
        raise UserError(f"{spec!r} names no object. Write it as file.py:object or module:object.")
    path = Path(module_name).resolve() if parsed_spec.is_python_file else None
    directory = path.parent if path else directory or Path.cwd()
    plugin_modules.activate_directory(directory)
    start_tracking()
    with wrap_external_errors(spec):
        module = _import_file(path) if path else importlib.import_module(module_name)
        if not hasattr(module, attribute):  # a module's `__getattr__` is its own code too
            public_names = (name for name in vars(module) if not name.startswith("_"))
            raise build_unknown_name_error(f"object in {module_name}:", attribute, public_names)
    name = f"{Path(module_name).name}:{attribute}"
    return LoadedPlugin(getattr(module, attribute), name, _hash_module_file(module), directory, module)


def load_entry_point(entry: "EntryPoint") -> LoadedPlugin:
    """Import the object that an installed package registers as `entry`."""
    start_tracking()
    with wrap_external_errors(f"The entry point {entry.name} = {entry.value}"):
        target, module = entry.load(), importlib.import_module(entry.module)
    return LoadedPlugin(target, entry.name, _hash_module_file(module), None, module)


def _hash_module_file(module: ModuleType) -> str:
    with mark_hashed_sources():
        return hash_bytes(read_bytes(Path(file)) if (file := getattr(module, "__file__", None)) else b"")


def _import_file(path: Path) -> ModuleType:
    """Execute each version of `path` once, without Python's bytecode cache, which misses an edit within a second."""
    with mark_hashed_sources():  # the module gets a private name, so other code must read the file again to use it
        source = read_bytes(path)
    name = f"weatherbench_plugin_{hash_json(str(path), hash_bytes(source))[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def wrap_external_errors(name: str) -> Iterator[None]:
    """Turn an exception of the external code called `name` into a `UserError` with the line that raised it.

    `sys.exit()` counts as an exception, whatever its status. The files that the code reads are tracked as dependencies.
    """
    try:
        with track_reads():
            yield
    except (UserError, KeyboardInterrupt):
        raise
    except BaseException as error:
        internal_prefixes = (str(Path(__file__).parents[1]), "<frozen", str(Path(importlib.__file__).parent))
        external_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(internal_prefixes)
        ]
        external_frames = [frame for frame in external_frames if not frame.filename.endswith("contextlib.py")]
        location = f" ({external_frames[0].filename}, line {external_frames[0].lineno})" if external_frames else ""
        if isinstance(error, SystemExit):
            raise UserError(f"{name} failed{location}: it called sys.exit({error.code!r}).") from error
        raise UserError(f"{name} failed{location}: {type(error).__name__}: {error}") from error

"""The manifest of a stored suite, and the paths of its files."""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from weatherbench.errors import UserError
from weatherbench.structures.samples import Frame
from weatherbench.suites.plan import SuitePlan
from weatherbench.utils.paths import is_safe_file_name
from weatherbench.utils.serialization import read_versioned_json

SCHEMA_VERSION = 1
MANIFEST_FILE = "manifest.json"
UNFINISHED_MANIFEST_FILE = "unfinished.json"  # the manifest without hashes, while files are written
JOURNAL_FILE = "unfinished.log"  # the hashes of the files written so far


class StoredImage(Struct, frozen=True, omit_defaults=True, gc=False):
    """One image file: its hash, and the effect, severity and seed of its first layer."""

    sha256: str
    effect: str | None = None
    severity: float | None = None
    seed: int | None = None
    then: tuple[tuple[str | None, float, int], ...] = ()  # the effect, severity and seed of each later layer


class Manifest(Struct, frozen=True, kw_only=True):
    """The content of `MANIFEST_FILE`."""

    schema_version: int = SCHEMA_VERSION
    recipe: str
    version: int
    seed: int
    fingerprint: str
    splits: dict[str, SuitePlan]
    images: dict[str, StoredImage]  # by path within the suite
    files: dict[str, str]  # the SHA-256 of every other file


def read_manifest(directory: Path, name: str = MANIFEST_FILE) -> Manifest:
    """Read and validate the manifest file `name` in `directory`."""
    if not (directory / name).exists():
        if (directory / UNFINISHED_MANIFEST_FILE).exists():
            raise UserError(f"{directory} is unfinished. Run the same `weatherbench generate` command again.")
        raise UserError(
            f"{directory} is not a suite: it has no {MANIFEST_FILE}. Write one with `weatherbench generate`."
        )
    manifest = read_versioned_json(directory / name, Manifest, SCHEMA_VERSION)
    path_components = {component for path in (*manifest.images, *manifest.files) for component in path.split("/")}
    path_components.update(condition for plan in manifest.splits.values() for condition in plan.conditions)
    if unsafe_names := [component for component in path_components if not is_safe_file_name(component)]:
        raise UserError(f"{directory / name} names {unsafe_names[0]!r}, which is not a valid file name.")
    return manifest


def get_image_path(plan: SuitePlan, condition: str, frame: Frame) -> str:
    """Return the path, within the suite of `plan`, of the image of `frame` under `condition`."""
    return f"{plan.split}/{condition}/images/{frame.id}.{plan.image_format}"


def get_reference_path(plan: SuitePlan, frames_key: str, frame: Frame) -> str:
    """Return the path of the clear image of `frame`, for use if every condition on `frames_key` has an effect."""
    return f"reference/{plan.split}/{frames_key}/{frame.id}.{plan.image_format}"


def find_unmodified_condition(plan: SuitePlan, frames_key: str) -> str | None:
    """Return the first condition of `plan` on the frames `frames_key` that has no effect, if there is one."""
    names = plan.get_conditions_for_frames(frames_key)
    return next((name for name in names if plan.conditions[name].effect is None), None)


def get_primary_split(splits: Collection[str]) -> str:
    """Return the one of `splits` whose fingerprint identifies the suite."""
    return "test" if "test" in splits else "train"


def build_stored_image(plan: SuitePlan, condition: str | None, frame: Frame, content_hash: str) -> StoredImage:
    """Return the manifest entry of `frame` under `condition` of `plan` (None: the reference), with `content_hash`."""
    if condition is None or plan.conditions[condition].effect is None:
        return StoredImage(content_hash)
    first_layer, *later_layers = (
        (layer.effect, layer.get_severity(frame), plan.derive_effect_seed(condition, frame, index))
        for index, layer in enumerate(plan.conditions[condition].layers)
    )
    return StoredImage(content_hash, *first_layer, tuple(later_layers))

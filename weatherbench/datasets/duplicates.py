"""The images of public data sets that are known to repeat a scene."""

from functools import cache

from weatherbench.registry.datasets import get_dataset_entry
from weatherbench.registry.resources import RECIPE_DIRECTORY
from weatherbench.structures.samples import Frame
from weatherbench.utils.serialization import read_id_table


def get_scene_id(frame: Frame) -> str:
    """Return the id that `frame` shares with the other copies of its scene, or "" if it has no known copy."""
    return _read_scene_ids(frame.dataset).get(frame.id, "")


@cache
def _read_scene_ids(dataset: str) -> dict[str, str]:
    file_name = get_dataset_entry(dataset).duplicates_file
    return read_id_table(RECIPE_DIRECTORY / file_name) if file_name else {}

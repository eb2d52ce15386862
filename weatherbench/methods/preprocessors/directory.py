"""A preprocessor that reads images restored by another program from DIR/<condition>/<id>.*"""

from pathlib import Path

from weatherbench.datasets.bit_depth import get_unknown_range_reason
from weatherbench.datasets.listing import index_by_stem, list_subdirectories, list_visible_paths
from weatherbench.errors import UserError
from weatherbench.methods.components import LoadedComponent
from weatherbench.ops.image_io import MAX_FILE_BYTES, decode_image, has_high_bit_depth, read_image_header
from weatherbench.structures.images import Image
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.structures.samples import Sample
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.serialization import read_bytes


def load_restored_directory(argument: str) -> LoadedComponent:
    """Return a preprocessor that replaces each sample's image with its file under the directory `argument`."""
    root_directory = Path(argument).expanduser().absolute()
    image_paths = _index_images(root_directory)
    if not image_paths:
        raise UserError(f"{argument} contains no restored images. Save them as {argument}/<condition>/<id>.png.")

    unknown_range_reason = get_unknown_range_reason(list(image_paths.values()))

    def read_restored_image(sample: Sample) -> Image:
        if (path := image_paths.get((sample.condition, sample.frame.id))) is None:
            raise UserError(
                f"{root_directory / sample.condition} has no image {sample.frame.id}. "
                "Add it, or narrow the run with --conditions or --ids."
            )
        data = read_bytes(path, MAX_FILE_BYTES)
        read_image_header(data, path)  # raises if the image exceeds the size limit
        if not unknown_range_reason or not has_high_bit_depth(data, path):
            return decode_image(data, path)
        if sample.frame.pixel_range is None:
            raise UserError(
                f"{unknown_range_reason}, and no --pixel-range applies to the source image {sample.frame.id!r}. "
                "Save the restored images with 8 bits per channel."
            )
        return decode_image(data, path, sample.frame.pixel_range)

    file_hashes = list(map_in_threads(lambda path: hash_bytes(read_bytes(path, MAX_FILE_BYTES)), image_paths.values()))
    return LoadedComponent(
        read_restored_image,
        ComponentInfo(name=f"folder:{root_directory.name}", sha256=hash_json(list(image_paths), file_hashes)),
        measures_latency=False,
    )


def _index_images(root_directory: Path) -> dict[tuple[str, str], Path]:
    """Return the path of each image under `root_directory`, keyed by condition and image id."""
    image_paths = {}
    for condition_directory in list_subdirectories(root_directory):
        paths = [*list_visible_paths(condition_directory), *list_visible_paths(condition_directory / "images")]
        for image_id, path in index_by_stem(paths).items():
            image_paths[condition_directory.name, image_id] = path
    return image_paths

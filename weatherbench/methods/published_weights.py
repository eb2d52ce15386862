"""Locates, downloads and identifies the weight files that restorers' authors have published."""

from pathlib import Path

from torch import nn

from weatherbench.datasets.downloads import download_file
from weatherbench.errors import UserError
from weatherbench.methods.provenance import Provenance
from weatherbench.registry.published_weights import PUBLICATIONS
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.progress import logger
from weatherbench.utils.specs import parse_spec


def resolve_published_spec(spec: str, download: bool) -> str:
    """Return `spec` as NAME:FILE if it is NAME:VARIANT of a published file, else unchanged.

    Args:
        spec: A preprocessor spec. An existing file takes precedence over a variant of the same name.
        download: Whether to download the file if it is missing from the data directory.

    Raises:
        UserError: The file is missing and `download` is False, or it does not match its checksum.
    """
    name, variant = parse_spec(spec)
    publication = PUBLICATIONS.get(name)
    if publication is None or not variant or Path(variant).is_file():
        return spec
    if variant not in publication.files:
        specs = ", ".join(f"{name}:{key}" for key in publication.files)
        raise UserError(f"There is no weights file {variant}. Its authors' files are available as {specs}.")
    file, url = publication.files[variant], publication.get_url(variant)
    path = get_home_directory() / "published" / f"{name}-{variant}.pth"
    if not path.exists():
        if not download:
            raise UserError(
                f"The weights {spec} have not been downloaded. Add --download, or save {url} as {path}. "
                f"Terms: {publication.license}."
            )
        logger.info("Downloading %s from %s to %s. Terms: %s.", spec, url, path, publication.license)
    download_file(url, f"sha256:{file.sha256}", path)  # only verifies a file that exists
    return f"{name}:{path}"


def find_published_provenance(module: nn.Module) -> Provenance:
    """Return the terms and training data of the weights of `module` if they are published ones, else unknown."""
    weights_sha256 = hash_weights(module)
    for publication in PUBLICATIONS.values():
        for file in publication.files.values():
            if file.weights_sha256 == weights_sha256:
                return Provenance(trained_on=file.trained_on, licences=(publication.license,))
    return Provenance()

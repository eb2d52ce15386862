"""Downloads public data sets from their publishers."""

import hashlib
import shutil
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from weatherbench.errors import UserError
from weatherbench.registry.datasets import Archive, get_download
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import PARTIAL_SUFFIX, is_empty_directory, is_safe_file_name
from weatherbench.utils.progress import logger, track_download_progress


def download_dataset(name: str, destination: Path) -> None:
    """Download the data set `name` and extract it into `destination`, unless that directory is not empty.

    The files appear in `destination` only after every archive has been verified and extracted.
    """
    if not is_empty_directory(destination):
        logger.info("%s is not empty, so nothing is downloaded.", destination)
        return
    download = get_download(name)
    work_directory = destination.with_name(f"{destination.name}-download")
    logger.info(
        "Downloading %s (%s) to %s. Terms: %s.", name, download.formatted_size, destination, download.license_notice
    )
    with lock_directory(work_directory):
        archives = {work_directory / archive.url.rpartition("/")[2]: archive for archive in download.archives}
        _check_free_space(archives, work_directory)
        for file, archive in archives.items():
            download_file(archive.url, archive.checksum, file)
        staging_directory = work_directory / f".weatherbench-unpacked{PARTIAL_SUFFIX}"
        shutil.rmtree(staging_directory, ignore_errors=True)
        for file, archive in archives.items():
            logger.info("Unpacking %s.", file.name)
            _extract_archive(file, staging_directory, archive.directories)
        _move_contents(staging_directory, destination)
    logger.info("The archives in %s are no longer needed.", work_directory)


def _check_free_space(archives: dict[Path, Archive], directory: Path) -> None:
    extracted_bytes = sum(archive.byte_count for archive in archives.values())
    download_bytes = sum(archive.byte_count for file, archive in archives.items() if not file.exists())
    required_bytes, free_bytes = extracted_bytes + download_bytes, shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise UserError(
            f"Downloading and unpacking need up to {required_bytes / 1e9:.1f} GB, "
            f"but {directory} has {free_bytes / 1e9:.1f} GB free."
        )


def _move_contents(staging_directory: Path, destination: Path) -> None:
    """Move the contents of `staging_directory` into `destination`, without overwriting anything."""
    if not is_empty_directory(destination):
        raise UserError(f"Files appeared in {destination} during the download. Move them, and run the command again.")
    try:
        destination.mkdir(exist_ok=True)
        for path in list(staging_directory.iterdir()):
            path.rename(destination / path.name)
        staging_directory.rmdir()
    except OSError as error:
        raise UserError(f"Cannot move {staging_directory} to {destination}: {error.strerror}.") from error


def _verify_checksum(file: Path, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    try:
        with file.open("rb") as stream:
            actual = hashlib.file_digest(stream, algorithm).hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    if actual != expected:
        raise UserError(f"{file} does not match the checksum {checksum}. Move or delete it, and run the command again.")


def download_file(url: str, checksum: str, file: Path) -> None:
    """Download `url` to `file` unless that exists, and verify it against `checksum`, written ALGORITHM:HEX."""
    if file.exists():  # pooch would replace a file that has another checksum
        _verify_checksum(file, checksum)
        return

    import pooch  # slow to import, and seldom needed

    pooch.get_logger().setLevel("WARNING")
    try:
        with track_download_progress(file.name) as progress_bar:
            downloader = pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=1 << 20, timeout=60)
            pooch.retrieve(url, checksum, file.name, file.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot download {url}: {error}\nDownload it, save it as {file}, and run the command again."
        ) from error


def _extract_archive(file: Path, target: Path, directories: tuple[str, ...]) -> None:
    """Extract the regular files below `directories` from the archive `file` into `target`."""

    def is_selected(name: str) -> bool:
        components = PurePosixPath(name).parts
        if ".." in components or (components and not is_safe_file_name(components[0])):
            raise UserError(f"{file} contains {name!r}, which would be extracted outside {target}.")
        return not set(components).isdisjoint(directories)

    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zip_file:
                zip_file.extractall(target, [name for name in zip_file.namelist() if is_selected(name)])
        else:
            with tarfile.open(file) as tar_file:
                members = [member for member in tar_file if is_selected(member.name) and member.isfile()]
                tar_file.extractall(target, members, filter="data")
    except (OSError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot unpack {file}: {error}.") from error

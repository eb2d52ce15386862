import hashlib
import io
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import write_text
from weatherbench import UserError
from weatherbench.datasets import downloads
from weatherbench.datasets.downloads import download_dataset
from weatherbench.registry.datasets import DATASETS, Archive, DatasetDownload
from weatherbench.utils.paths import get_home_directory


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """Return a function that serves one file from a local server as the download of `kitti`."""
    (served_directory := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served_directory))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def register_archive(file, checksum=None, is_served=True):
        if is_served:
            shutil.copy(file, served_directory)
        url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        checksum = checksum or hashlib.sha256(file.read_bytes()).hexdigest()
        archive = Archive(url, f"sha256:{checksum}", file.stat().st_size, ("training",))
        download = DatasetDownload("for tests only", (archive,))
        monkeypatch.setitem(DATASETS, "kitti", DATASETS["kitti"]._replace(download=download))
        return url

    yield register_archive
    server.shutdown()
    server.server_close()


@pytest.fixture(params=["zip", "tar"])
def archive(request, kitti):
    return Path(shutil.make_archive("data", request.param, kitti)).absolute()


def test_generate_reports_the_missing_path_and_downloads_on_request(cli, serve_archive, archive):
    serve_archive(archive)
    error_output = cli("generate", "kitti-adverse", fails=True).stderr
    assert str(get_home_directory() / "kitti") in error_output and "--download" in error_output
    messages = cli("generate", "kitti-adverse", "--download", "--out", "out").stderr
    assert messages.index("GB") < messages.index("for tests only") < messages.index("Unpacking")
    assert len(list(Path("out/test/fog-low/images").iterdir())) == 6
    assert "nothing is downloaded" in cli("generate", "kitti-adverse", "--download", "--out", "out").stderr


def test_download_error_names_the_url_and_the_manual_destination(serve_archive, archive, tmp_path):
    url = serve_archive(archive, is_served=False)
    with pytest.raises(UserError) as error:
        download_dataset("kitti", tmp_path / "target")
    manual_path = tmp_path / "target-download" / archive.name
    assert url in str(error.value) and str(manual_path) in str(error.value)
    shutil.copy(archive, manual_path)
    download_dataset("kitti", tmp_path / "target")
    assert (tmp_path / "target/training/label_2/000000.txt").exists()


def test_checksum_mismatch_prevents_extraction(serve_archive, archive, tmp_path):
    serve_archive(archive, checksum="0" * 64)
    with pytest.raises(UserError, match="does not match"):
        download_dataset("kitti", tmp_path / "target")
    assert not (tmp_path / "target").exists()


@pytest.mark.parametrize("name", ["training/../../../escape", "/training/escape"])
def test_archive_members_outside_the_destination_are_rejected(serve_archive, tmp_path, name):
    with tarfile.open(file := tmp_path / "bad.tar", "w") as tar_file:
        tar_file.addfile(tarfile.TarInfo(name), io.BytesIO())
    serve_archive(file)
    with pytest.raises(UserError, match="would be extracted outside"):
        download_dataset("kitti", tmp_path / "target")
    assert not list(tmp_path.rglob("escape"))


def test_nonempty_destination_is_not_modified(serve_archive, archive, tmp_path):
    serve_archive(archive)
    write_text(tmp_path / "target/mine.txt", "mine")
    download_dataset("kitti", tmp_path / "target")
    assert [path.name for path in (tmp_path / "target").iterdir()] == ["mine.txt"]


def test_user_files_in_the_work_directory_are_preserved(serve_archive, archive, tmp_path):
    serve_archive(archive)
    notes = write_text(tmp_path / "target-download/unpacked/notes.txt", "notes")
    other_archive = write_text(tmp_path / "target-download" / archive.name, "other content")
    with pytest.raises(UserError, match="does not match the checksum"):
        download_dataset("kitti", tmp_path / "target")
    assert other_archive.read_text() == "other content"
    other_archive.unlink()
    download_dataset("kitti", tmp_path / "target")
    assert (tmp_path / "target/training").is_dir() and notes.read_text() == "notes"


def test_a_partial_browser_download_in_the_destination_is_preserved(serve_archive, archive, tmp_path):
    serve_archive(archive)
    partial_file = write_text(tmp_path / "target/images.zip.partial", "half")
    download_dataset("kitti", tmp_path / "target")
    assert list(partial_file.parent.iterdir()) == [partial_file]


def test_files_that_appear_during_the_download_are_preserved(serve_archive, archive, tmp_path, monkeypatch):
    serve_archive(archive)
    extract_archive = downloads._extract_archive

    def unpack_while_user_writes(*arguments):
        write_text(tmp_path / "target/notes.txt", "notes")
        extract_archive(*arguments)

    monkeypatch.setattr(downloads, "_extract_archive", unpack_while_user_writes)
    with pytest.raises(UserError, match="appeared"):
        download_dataset("kitti", tmp_path / "target")
    assert (tmp_path / "target/notes.txt").read_text() == "notes"

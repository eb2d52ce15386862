"""File metadata that changes whenever a file's content does, and the conditions under which that holds."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import psutil

# These set a file's ctime from the local clock at every write. FAT and Windows have no such time, FUSE drivers may
# copy it from the mtime, network file systems cache it, and tmpfs can miss a write through a memory map.
RELIABLE_FILE_SYSTEMS = frozenset(
    {"apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
)
# Two writes within the timestamp granularity (up to 1 s) can have the same ctime, as can all writes to a memory-mapped
# page until its writeback (35 s on Linux). So, as in git's racy-clean rule, a recently changed file has no signature.
MIN_FILE_AGE_NS = 60 * 10**9

type FileSignature = tuple[int, int, int, int, int]  # device, inode, size, mtime and ctime


def find_reliable_devices() -> set[int]:
    """Return the `st_dev` of each mounted file system that is one of `RELIABLE_FILE_SYSTEMS`."""
    try:
        partitions = psutil.disk_partitions(all=True)
    except OSError:
        return set()
    mount_points: list[Path] = []
    for partition in partitions:
        if partition.fstype in RELIABLE_FILE_SYSTEMS:
            mount_points.append(Path(partition.mountpoint))
        else:  # it hides the earlier mounts at or below its mount point
            mount_points = [path for path in mount_points if not path.is_relative_to(partition.mountpoint)]
    devices = set()
    for path in mount_points:
        with suppress(OSError):
            devices.add(path.stat().st_dev)
    return devices


def read_signature(path: bytes, reliable_devices: Container[int], time_ns: int) -> FileSignature | None:
    """Return the signature of the file at `path`, following symbolic links.

    The result is None if the file is inaccessible, is not on one of `reliable_devices`, or changed later than
    `MIN_FILE_AGE_NS` before `time_ns`, which must not be later than the current time.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (`path` is bytes)
    except (OSError, ValueError):
        return None
    if status.st_dev not in reliable_devices or status.st_ctime_ns > time_ns - MIN_FILE_AGE_NS:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

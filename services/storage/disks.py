"""Tells this machine's own disks from file systems that other machines may share."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

LOCAL_FILE_SYSTEMS = "ext4", "xfs"  # a block device alone could hold a cluster's GFS2


@cache
def is_on_a_local_disk(path: str) -> bool:
    """False wherever Linux does not say so."""
    with suppress(OSError):
        if sys.platform == "linux":
            device = Path(path).stat().st_dev
            disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").readlink().name
            return any(Path("/sys/fs", kind, disk).exists() for kind in LOCAL_FILE_SYSTEMS)
    return False

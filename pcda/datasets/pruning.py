"""Deletion of stale cache files."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import h5py
from filelock import FileLock, Timeout

MAX_UNUSED_DAYS = 30
LOCK_FILE_PATTERN = re.compile(r"[0-9a-f]{24}\.lock")  # An incomplete cache has a lock too.


def _is_cache_stale(path: Path, format_version: int) -> bool:
    try:
        with h5py.File(path, locking=False) as cache:
            version, origin = cache.attrs["format_version"], cache.attrs.get("origin")
    except (OSError, KeyError):
        return True
    is_unused = time.time() - path.stat().st_mtime > MAX_UNUSED_DAYS * 24 * 3600
    is_orphan = origin is not None and not Path(os.fsdecode(bytes(origin))).exists()
    return is_unused or is_orphan or version < format_version


def prune_caches(directory: Path, format_version: int) -> None:
    """Delete the caches that are unreadable, orphaned, outdated or unused for `MAX_UNUSED_DAYS`.

    A run that has a deleted cache open can continue to read it.

    Args:
        directory: The cache directory.
        format_version: The current cache format. Caches of older formats are deleted.
    """
    for lock in directory.iterdir():
        if LOCK_FILE_PATTERN.fullmatch(lock.name):
            with suppress(Timeout, OSError), FileLock(lock, timeout=0):
                if _is_cache_stale(cache := lock.with_suffix(".h5"), format_version):
                    for path in cache, cache.with_name(f".{cache.name}.partial"), lock:
                        path.unlink(missing_ok=True)

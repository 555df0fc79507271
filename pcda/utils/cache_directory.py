"""The directory in which preprocessed datasets are cached."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

from pcda.utils.logging import print_warning


def get_cache_directory() -> Path:
    """Return the cache directory, and create it if necessary.

    Returns:
        `$PCDA_CACHE` if it is set, and otherwise the user's cache directory. If the latter is not
        writable, the result is a temporary directory that is deleted when the process exits.
    """
    if configured_directory := os.environ.get("PCDA_CACHE"):
        Path(configured_directory).mkdir(parents=True, exist_ok=True)
        return Path(configured_directory)
    default_directory = Path(platformdirs.user_cache_dir("pcda"))
    with contextlib.suppress(OSError):
        default_directory.mkdir(parents=True, exist_ok=True)
    if os.access(default_directory, os.W_OK):
        return default_directory
    return _create_temporary_directory(default_directory)


@functools.cache
def _create_temporary_directory(default_directory: Path) -> Path:
    print_warning(
        f"The cache directory {default_directory} is not writable. "
        "Set PCDA_CACHE to a writable directory to keep preprocessed data between runs."
    )
    directory = tempfile.mkdtemp(prefix="pcda-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)

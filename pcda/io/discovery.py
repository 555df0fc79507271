"""Discovery of the point cloud and mesh files under a directory."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from pcda.errors import PcdaError
from pcda.io.readers import SUFFIXES, TABLE_READERS, read_shape
from pcda.io.readers.columns import CameraMatrixError
from pcda.io.readers.layout import has_coordinate_rows
from pcda.io.readers.names import POINT_ARRAY_NAMES
from pcda.utils.logging import print_log

SYSTEM_FILE_NAMES = ("__macosx", "thumbs.db", "desktop.ini")
METADATA_NAME_PATTERN = re.compile(
    r"read.?me|licen[cs]e|credit|note|label|class|list|meta|prediction", re.IGNORECASE
)
# Matches sidecar files such as `color` or `scan1_normals`. Group 1 is the name of the cloud.
SIDECAR_NAME_PATTERN = re.compile(
    r"(?:(.*)[ ._-])?(?:colou?rs?|rgb|normals?|intensity|strength|labels?|seg|segment\d*"
    r"|instance|poses?|trajectory|calib|intrinsics?|extrinsics?)"
)
MAX_MATRIX_BYTES = 1024  # upper bound on the size of a file with 16 numbers
MAX_LOGGED_NAMES = 8


def decode_path(path: str | Path) -> str:
    """Convert a path to printable text.

    Args:
        path: A path or file name, which may contain bytes that are not valid UTF-8.

    Returns:
        The path in Unicode form NFC, with undecodable bytes as backslash escapes.
    """
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def _is_sidecar(stem: str, cloud_names: set[str]) -> bool:
    """Return whether `stem` names the colors, labels or pose of one of `cloud_names`."""
    match = SIDECAR_NAME_PATTERN.fullmatch(stem.lower())
    return match is not None and (match[1] is None or match[1] in cloud_names)


def _parse_cloud_name(stem: str) -> str:
    """Return `"scan1"` for `"scan1_points"`, and an empty string for `"points"`."""
    return re.sub(rf"(^|[ ._-])({'|'.join(POINT_ARRAY_NAMES)})$", "", stem.lower())


def _is_cloud_file(path: Path, has_sibling_directories: bool, cloud_names: set[str]) -> bool:
    """Return whether `path` is a sample, as opposed to a sidecar, a matrix or metadata."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_READERS:
        return suffix in SUFFIXES
    if suffix in (".npy", ".txt") and _is_sidecar(path.stem, cloud_names):
        return False
    # Any other file without points stays in the list, so that reading it reports the error.
    may_be_metadata = suffix in (".txt", ".csv", ".tsv") and (
        has_sibling_directories or METADATA_NAME_PATTERN.search(path.stem)
    )
    try:
        if may_be_metadata and not has_coordinate_rows(path):
            return False
        if path.stat().st_size <= MAX_MATRIX_BYTES:
            read_shape(path)
    except CameraMatrixError:
        return False
    except (PcdaError, OSError, csv.Error):
        pass
    return True


def list_directory(directory: Path) -> list[os.DirEntry[str]]:
    """List a directory without its hidden files and operating system metadata.

    Args:
        directory: The directory to list.

    Returns:
        The entries, sorted by name.
    """
    return [
        entry
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name)
        if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILE_NAMES
    ]


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[tuple[Path, bool]]:
    """Yield `(path, is_cloud)` recursively. `ancestors` breaks symbolic link cycles."""
    if directory.resolve() in ancestors:
        return
    entries = list_directory(directory)
    has_subdirectories = any(entry.is_dir() for entry in entries)
    cloud_names = {_parse_cloud_name(Path(entry.name).stem) for entry in entries}
    for entry in entries:
        path = Path(entry)
        if not entry.is_dir():
            yield path, _is_cloud_file(path, has_subdirectories, cloud_names)
        elif "" in cloud_names and _is_sidecar(entry.name, set()):  # `normals/` next to `points/`
            yield path, False
        else:
            yield from _walk_directory(path, ancestors | {directory.resolve()})


def find_cloud_files(directory: Path) -> list[Path]:
    """Find all point cloud and mesh files under a directory, and log the skipped files.

    Args:
        directory: The root of the search. Symbolic links are followed, and hidden files ignored.

    Returns:
        The paths, sorted by name within each directory.
    """
    candidates = list(_walk_directory(directory, frozenset()))
    if skipped := [path for path, is_cloud in candidates if not is_cloud]:
        one_per_suffix = {path.suffix: path for path in skipped}.values()
        names = list(dict.fromkeys(decode_path(path.name) for path in [*one_per_suffix, *skipped]))
        listing = ", ".join(names[:MAX_LOGGED_NAMES])
        if len(names) > MAX_LOGGED_NAMES:
            listing += ", ..."
        print_log(
            f"Skipping {len(skipped):,} file(s) in {decode_path(directory)} that are not point "
            f"clouds or meshes: {listing}"
        )
    return [path for path, is_cloud in candidates if is_cloud]

"""Discovery of scene files, and the unique names of their outputs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pcda.errors import require
from pcda.io.discovery import find_cloud_files, list_directory
from pcda.io.readers import SUFFIXES
from pcda.io.scenes import IMAGE_SUFFIXES, KITTI_SUFFIX

# The names of labeled clouds, pictures and crops, and of their backups.
OUTPUT_NAME_PATTERN = re.compile(r"\.(instances|object\d+)(\.\d+)?\.(ply|las|laz|png)$", re.I)


def _walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if directory.resolve() not in ancestors:
        for entry in list_directory(directory):
            if entry.is_dir():
                yield from _walk_files(Path(entry), ancestors | {directory.resolve()})
            else:
                yield Path(entry)


def _may_be_depth_image(path: Path) -> bool:
    """Exclude color images and 8-bit masks. An unreadable image is reported when it is read."""
    from PIL import Image

    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    try:
        with Image.open(path) as image:
            return image.mode.startswith(("I", "F"))
    except (OSError, Image.DecompressionBombError):
        return True


def _search_directory(directory: Path, has_camera: bool, masks: Path | None) -> list[Path]:
    files = [path for path in _walk_files(directory) if not OUTPUT_NAME_PATTERN.search(path.name)]
    if masks:
        files = [path for path in files if masks.resolve() not in path.resolve().parents]
    if has_camera:
        images = [path for path in files if _may_be_depth_image(path)]
        return images or [path for path in files if path.suffix.lower() == ".npy"]
    # A KITTI sequence also contains tables of poses and calibrations, which are no scenes.
    if any(path.suffix.lower() == KITTI_SUFFIX for path in files):
        suffixes = {KITTI_SUFFIX, *SUFFIXES} - {".txt"}
        return [path for path in files if path.suffix.lower() in suffixes]
    clouds = sorted(set(find_cloud_files(directory)).intersection(files))
    require(
        clouds or not any(map(_may_be_depth_image, files)),
        f"{directory} contains depth images, which need their camera's intrinsics: pass --camera.",
    )
    return clouds


def find_scene_files(
    input_paths: Sequence[str | Path], has_camera: bool = False, masks: Path | None = None
) -> dict[str, Path]:
    """List the scenes among files and directories.

    Args:
        input_paths: Files, or directories that are searched recursively.
        has_camera: Whether to search for depth images instead of clouds.
        masks: A directory of masks, which is not searched.

    Returns:
        The paths by output name, which is the file name, followed by a number if it repeats.
    """
    files: dict[Path, Path] = {}
    for path in map(Path, input_paths):
        for file in _search_directory(path, has_camera, masks) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    kind = "depth images of at least 16 bits" if has_camera else "point clouds"
    require(files, f"There are no {kind} in {', '.join(map(str, input_paths))}.")
    scenes: dict[str, Path] = {}
    counts: dict[str, int] = {}
    for file in files.values():
        count = counts[file.name.lower()] = counts.get(file.name.lower(), 0) + 1
        scenes[file.name if count == 1 else f"{file.name}.{count}"] = file
    return scenes

"""Reader for E57 files.

pye57's `read_scan` casts colors to uint8, reads quaternions by position and transforms unmeasured
points, so only its low-level bindings are used.
"""

import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pcda.errors import require
from pcda.io.readers.names import COLOR_FIELDS
from pcda.io.readers.shape import (
    NO_POINTS_MESSAGE,
    Array,
    Shape,
    check_count,
    check_not_truncated,
)
from pcda.utils.extras import import_extra

CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
E57_COLOR_FIELDS = ("colorRed", "colorGreen", "colorBlue")


def _check_header(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(24)
    require(header.startswith(b"ASTM-E57"), "The file has no E57 header.")
    size, (declared_size,) = path.stat().st_size, struct.unpack_from("<Q", header, 16)
    check_not_truncated(size >= declared_size, f"it has {size:,} of {declared_size:,} bytes")


def _get_number(node: Any, path: str) -> float:
    """Return the numeric child of `node` at `path`, or 0 if there is none."""
    child = node
    for name in path.split("/"):
        if not child.isDefined(name):
            return 0.0
        child = child[name]
    return float(child.scaledValue() if hasattr(child, "scaledValue") else child.value())


def _read_columns(file: Any, header: Any, names: list[str]) -> dict[str, Array]:
    """Read those of `names` that the scan has, as float64 arrays of shape `[N]`."""
    from pye57 import libe57

    count = header.point_count
    columns = {name: np.empty(count) for name in names if name in header.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in columns.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, values, count, True, True))
    reader = header.points.reader(buffers)
    try:
        check_count(count, reader.read())
    finally:
        reader.close()
    return columns


def _apply_pose(points: Array, node: Any) -> Array:
    """Transform `points`, shape `[N, 3]`, from the scanner's frame to the file's frame."""
    from scipy.spatial.transform import Rotation

    quaternion = [_get_number(node, f"pose/rotation/{name}") for name in "xyzw"]
    translation = [_get_number(node, f"pose/translation/{name}") for name in "xyz"]
    require(
        np.isfinite([*quaternion, *translation]).all(),
        f"A scan's pose is not finite: rotation {quaternion}, translation {translation}.",
    )
    if any(quaternion):  # exporters write zeros for "no rotation"
        points = Rotation.from_quat(quaternion).apply(points)
    return points + translation


def _scale_colors(colors: Array, node: Any) -> Array:
    """Rescale `colors`, shape `[3, N]`, to the range 0 to 255."""
    # Exporters often declare default limits, so the smallest limit that fits the data is used.
    max_value = np.nanmax(colors, initial=0)
    limits = [1, 255, 65535, _get_number(node, "colorLimits/colorRedMaximum")]
    limit = min((limit for limit in limits if limit >= max(max_value, 1)), default=max_value)
    return colors * (255 / limit)


def _read_scan(file: Any, header: Any) -> Shape:
    from pye57.utils import convert_spherical_to_cartesian

    is_cartesian = set(CARTESIAN_FIELDS) <= set(header.point_fields)
    axes = CARTESIAN_FIELDS if is_cartesian else SPHERICAL_FIELDS
    require(
        set(axes) <= set(header.point_fields),
        f"A scan has no Cartesian or spherical coordinates, only {', '.join(header.point_fields)}.",
    )
    invalid_state = "cartesianInvalidState" if is_cartesian else "sphericalInvalidState"
    columns = _read_columns(file, header, [*axes, invalid_state, "intensity", *E57_COLOR_FIELDS])
    points = np.column_stack([columns.pop(axis) for axis in axes])
    if not is_cartesian:
        points = convert_spherical_to_cartesian(points)
    # A missing return is at the scanner's origin, which is only recognizable before the pose.
    points[~points.any(1) | (columns.get(invalid_state, 0) != 0)] = np.nan
    fields = {"intensity": columns["intensity"]} if "intensity" in columns else {}
    if columns.keys() >= set(E57_COLOR_FIELDS):
        colors = _scale_colors(np.array([columns[name] for name in E57_COLOR_FIELDS]), header.node)
        fields.update(zip(COLOR_FIELDS, colors, strict=True))
    fields = {name: values.astype(np.float32) for name, values in fields.items()}
    return Shape(_apply_pose(points, header.node), fields)


def read_e57(path: Path) -> Shape:
    """Read an E57 file, and merge its scans.

    Args:
        path: The file.

    Returns:
        The unvalidated point cloud in meters, with each scan transformed by its pose and with NaN
        for unmeasured points. Its fields are the intensity and the colors from 0 to 255, if all
        scans have them.
    """
    pye57 = import_extra("e57", "Reading an E57 file")
    _check_header(path)
    with pye57.E57(os.fsencode(path)) as file:  # bytes, because a name may not be valid UTF-8
        headers = [file.get_header(index) for index in range(file.scan_count)]
        check_count(sum(header.point_count for header in headers))
        scans = [_read_scan(file, header) for header in headers if header.point_count]
    require(scans, NO_POINTS_MESSAGE)
    fields = {
        name: np.concatenate([scan.fields[name] for scan in scans])
        for name in scans[0].fields
        if all(name in scan.fields for scan in scans)
    }
    return Shape(np.concatenate([scan.points for scan in scans]), fields, unit=1.0)

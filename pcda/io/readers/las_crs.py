"""Conversion of LAS coordinates to one length unit, according to the declared CRS."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from pcda.errors import require
from pcda.io.readers.shape import Array

# GeoTIFF keys that laspy's `parse_crs` ignores.
MODEL_TYPE_KEY, LINEAR_UNIT_KEY, VERTICAL_CRS_KEY, VERTICAL_UNIT_KEY = 1024, 3076, 4096, 4099
PROJECTED_MODEL, GEOGRAPHIC_MODEL = 1, 2
MAX_PROJECTION_DISTORTION = 0.01  # exceeded by Web Mercator, but not by survey projections
MAX_ANGULAR_SCALE = 1e-4  # 11 m on the ground; coordinates with a coarser step are not degrees
MAX_UNDECLARED_ASPECT_RATIO = 1000


def _get_geotiff_keys(header: Any) -> dict[int, int]:
    return {
        key.id: key.value_offset
        for record in [*header.vlrs, *(header.evlrs or ())]
        for key in getattr(record, "geo_keys", ())
        if key.tiff_tag_location == 0  # the value is inline
    }


def _parse_crs(header: Any, keys: dict[int, int]) -> Any:
    """Return the declared `pyproj.CRS`, or None if there is none that PROJ understands."""
    import pyproj

    crs = None
    with suppress(pyproj.exceptions.CRSError):
        crs = header.parse_crs()
    if keys.get(MODEL_TYPE_KEY) == PROJECTED_MODEL and crs and crs.is_geographic:
        return None  # laspy returns the base CRS of a user-defined projection
    if keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL and not crs:
        return pyproj.CRS("WGS84")
    return crs


def _find_units(crs: Any, keys: dict[int, int]) -> tuple[float | None, float | None]:
    """Return the declared horizontal and vertical length units, in meters."""
    import pyproj

    axes = crs.axis_info if crs else []
    horizontal = axes[0].unit_conversion_factor if axes else None
    vertical = axes[-1].unit_conversion_factor if len(axes) in (1, 3) else None
    if len(axes) == 1 or (crs and crs.is_geographic):
        horizontal = None
    with suppress(KeyError, pyproj.exceptions.CRSError):
        vertical_crs = pyproj.CRS.from_epsg(keys[VERTICAL_CRS_KEY])
        vertical = vertical or vertical_crs.axis_info[-1].unit_conversion_factor
    # An explicit unit key overrides the unit of an EPSG code, as for NAVD88 heights in feet.
    units = pyproj.get_units_map("EPSG", "linear").values() if keys else []
    factors: dict[int | None, float] = {int(unit.code): unit.conv_factor for unit in units}
    return (
        factors.get(keys.get(LINEAR_UNIT_KEY), horizontal),
        factors.get(keys.get(VERTICAL_UNIT_KEY), vertical),
    )


def _project_locally(longitudes: Array, latitudes: Array, heights: Array) -> Array:
    """Return east, north and up in meters, shape `[N, 3]`, with the first point at x = y = 0."""
    import pyproj

    projection = pyproj.Proj(proj="tmerc", lon_0=longitudes[0], lat_0=latitudes[0], ellps="WGS84")
    return np.column_stack([*projection(longitudes, latitudes), heights])


def _is_in_angular_range(points: Array) -> bool:
    return bool((np.abs(points[:, :2]).max(0) <= [360, 90]).all())


def _check_not_degrees(points: Array) -> None:
    """Reject what looks like longitude and latitude in a file that declares no CRS."""
    width, depth, height = np.ptp(points, axis=0)
    is_degenerate = 0 < max(width, depth) * MAX_UNDECLARED_ASPECT_RATIO < height
    require(
        not (is_degenerate and _is_in_angular_range(points)),
        f"x and y span only {width:.3g} and {depth:.3g}, but z spans {height:.3g}, so they may be "
        "longitude and latitude in degrees. The file declares no CRS: assign one, or reproject it.",
    )


def convert_to_cartesian(points: Array, header: Any) -> tuple[Array, float | None]:
    """Express x, y and z in one length unit, with z pointing up.

    Geographic, geocentric and strongly distorted projected coordinates become local meters. Other
    coordinates keep x and y, and z is converted to their unit.

    Args:
        points: The scaled coordinates of a LAS file, shape `[N, 3]`.
        header: The file's `laspy.LasHeader`.

    Returns:
        The coordinates, shape `[N, 3]`, and their unit in meters, or None if it is undeclared.
    """
    import pyproj

    keys = _get_geotiff_keys(header)
    crs = _parse_crs(header, keys)
    horizontal, vertical = _find_units(crs, keys)
    x, y, z = points.T
    if crs and crs.is_geographic:
        degrees = math.degrees(crs.axis_info[0].unit_conversion_factor)
        if header.scales[0] > MAX_ANGULAR_SCALE or not _is_in_angular_range(points * degrees):
            return points, None  # the exporter wrote a default CRS that does not apply
        return _project_locally(x * degrees, y * degrees, z * (vertical or 1.0)), 1.0
    if horizontal is None:
        _check_not_degrees(points)
        return points, None
    if crs and crs.is_geocentric:
        transformer = pyproj.Transformer.from_pipeline("+proj=cart +ellps=WGS84")
        x, y, z = points.T * horizontal
        return _project_locally(*transformer.transform(x, y, z, direction="INVERSE")), 1.0
    vertical = vertical or horizontal
    if crs and crs.is_projected and horizontal == crs.axis_info[0].unit_conversion_factor:
        with suppress(pyproj.exceptions.ProjError):  # PROJ cannot invert every projection
            projection = pyproj.Proj(crs.to_2d())
            factors = projection.get_factors(*projection(x[0], y[0], inverse=True))
            distortion = max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1))
            if MAX_PROJECTION_DISTORTION < distortion < math.inf:
                return _project_locally(*projection(x, y, inverse=True), z * vertical), 1.0
    return points * [1, 1, vertical / horizontal], horizontal

"""Reader for LAS and LAZ survey tiles, which holds one copy of the points in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcda.errors import require, wrap_errors
from pcda.io.readers import las
from pcda.io.readers.las_crs import convert_to_cartesian
from pcda.io.readers.names import normalize_field_name
from pcda.io.readers.shape import Array, Shape

LAS_SUFFIXES = (".las", ".laz")
MAX_TILE_POINTS = 500_000_000


class LasTile(NamedTuple):
    """The content of a LAS file.

    Attributes:
        shape: The points in the frame of `convert_to_cartesian`, with their fields and unit.
        file_points: The stored coordinates `[N, 3]`, or None if they equal `shape.points`.
        is_excluded: Whether each point is withheld or classified as noise, shape `[N]`.
    """

    shape: Shape
    file_points: Array | None
    is_excluded: Array


def iterate_records(reader: Any) -> Iterator[tuple[slice, Any]]:
    """Yield the row range and the point records of each chunk of a `laspy.LasReader`."""
    end = 0
    for records in reader.chunk_iterator(las.CHUNK_BYTES // reader.header.point_format.size):
        start, end = end, end + len(records)
        yield slice(start, end), records
    declared = reader.header.point_count
    require(end == declared, f"The file declares {declared:,} points, but contains {end:,}.")


def read_las_tile(path: Path) -> LasTile:
    """Read a LAS or LAZ file in chunks, into preallocated arrays."""
    with wrap_errors(f"The file is not a valid {path.suffix} file"), las.open_las(path) as reader:
        header, count = reader.header, reader.header.point_count
        require(
            count <= MAX_TILE_POINTS,
            f"The file has {count:,} points; the limit is {MAX_TILE_POINTS:,}.",
        )
        points, is_excluded = np.empty((count, 3)), np.empty(count, bool)
        fields: dict[str, Array] = {}
        for rows, records in iterate_records(reader):
            points[rows] = np.column_stack([records.x, records.y, records.z])
            is_excluded[rows] = np.asarray(records.withheld) != 0
            for name in las.list_field_names(header):
                values = np.asarray(records[name])
                if name not in fields:
                    fields[name] = np.empty((count, *values.shape[1:]), values.dtype)
                fields[name][rows] = values
        is_excluded |= las.compute_noise_mask(fields["classification"])
        converted, unit = _convert_points(points, points[is_excluded.argmin()], header)
    shape = Shape(converted, {normalize_field_name(key): fields[key] for key in fields}, unit=unit)
    return LasTile(shape, None if converted is points else points, is_excluded)


def _convert_points(points: Array, origin: Array, header: Any) -> tuple[Array, float | None]:
    """Apply `convert_to_cartesian` in chunks. Return `points` itself if that changes nothing."""
    converted, unit, step = points, None, 2**20
    for start in range(0, len(points), step):
        chunk = points[start : start + step]
        result, unit = convert_to_cartesian(np.vstack([origin, chunk]), header)
        if converted is points and not np.array_equal(result[1:], chunk):
            converted = points.copy()
        converted[start : start + step] = result[1:]
    return converted, unit

"""The format-independent result of a reader, and the checks that all readers share."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.errors import PcdaError, format_suggestion, require
from pcda.geometry.meshes import compute_valid_face_mask, sample_surface, validate_vertex_indices
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.raw_cloud import RawCloud
from pcda.io.readers.names import (
    COLOR_FIELDS,
    COLUMNS_HINT,
    FIELD_ALIASES,
    PART_FIELD_NAMES,
    find_axes,
    normalize_field_name,
)
from pcda.io.readers.text import NUMBER_PATTERN

MAX_POINTS = 50_000_000
MAX_BYTES = 2**32
SURFACE_SAMPLE_COUNT = 16384
MAX_INFERRED_PARTS = 50  # an unnamed column with more distinct values is a measurement
NO_POINTS_MESSAGE = "The file contains no points."
Array = NDArray[Any]


def check_count(declared: int, actual: int | None = None, item_name: str = "points") -> None:
    """Check an element count against `MAX_POINTS`, and against the count that was read.

    Args:
        declared: The count in the file's header.
        actual: The count in the file's body, if it is known.
        item_name: The plural name of the elements, for the error message.
    """
    require(
        declared <= MAX_POINTS,
        f"The file has {declared:,} {item_name}; the limit is {MAX_POINTS:,}.",
    )
    if actual is not None:
        require(
            actual == declared,
            f"The file declares {declared:,} {item_name}, but contains {actual:,}.",
        )


def check_bytes(size: int) -> None:
    """Check a decompressed size against `MAX_BYTES`.

    Args:
        size: The size in bytes.
    """
    require(
        size <= MAX_BYTES, f"The data decompresses to {size:,} bytes; the limit is {MAX_BYTES:,}."
    )


def check_not_truncated(is_complete: object, evidence: str) -> None:
    """Raise the error for a file that ends before its data does.

    Args:
        is_complete: False only if the file is known to be truncated, not merely invalid.
        evidence: A clause that states what is missing.
    """
    require(is_complete, f"The file is truncated: {evidence}.")


def open_zip_archive(path: Path) -> zipfile.ZipFile:
    """Open a ZIP-based file, and report a missing central directory as a truncation.

    Args:
        path: The file.

    Returns:
        The open archive.
    """
    with path.open("rb") as file:
        has_signature = file.read(4) == b"PK\x03\x04"
    check_not_truncated(
        not has_signature or zipfile.is_zipfile(path), "its ZIP central directory is missing"
    )
    return zipfile.ZipFile(path)


def is_integer_valued(values: Array) -> bool:
    """Test whether an array is numeric and has no fractional values.

    Args:
        values: An array of any shape and dtype. NaN counts as a missing value.

    Returns:
        True if every value is an integer or NaN.
    """
    if values.dtype.kind != "f":
        return values.dtype.kind in "iub"
    return np.array_equal(values, np.floor(values), equal_nan=True)


def are_unit_normals(columns: Sequence[Array]) -> bool:
    """Test whether columns are the components of unit vectors.

    Args:
        columns: Arrays of shape `[N]`.

    Returns:
        True if there are three numeric columns, and over half of the rows have unit norm.
    """
    if len(columns) != 3 or any(column.dtype.kind not in "fiu" for column in columns):
        return False
    norms = np.linalg.norm(np.array(columns, np.float64), axis=0)
    return bool(np.isclose(norms, 1, atol=0.02).mean() > 0.5)


@np.errstate(all="ignore")
def _unpack_colors(fields: Mapping[str, Array]) -> dict[str, Array]:
    """Split the 32-bit field `rgb` or `rgba` of PCL and ROS into red, green and blue."""
    packed = fields.get("rgb", fields.get("rgba"))
    if packed is None or packed.dtype.kind not in "fiu" or "red" in fields:
        return {}
    # A float field contains either the integer's value or, as PCL writes it, its bit pattern. The
    # bit patterns of opaque and of zero-alpha colors are below 1, above 2**32 in magnitude, or NaN.
    magnitudes = np.abs(packed[~np.isnan(packed)].astype(np.float64))
    are_values = is_integer_valued(packed) and 1 <= magnitudes.max(initial=0) < 2**32
    if packed.dtype.kind == "f" and not are_values:
        bits = packed.astype(np.float32).view(np.uint32)
    else:
        bits = packed.astype(np.int64)
    shifts = zip(COLOR_FIELDS, (16, 8, 0), strict=True)
    return {name: (bits >> shift).astype(np.uint8) for name, shift in shifts}


@dataclass(frozen=True)
class Shape:
    """A point cloud or a triangle mesh, with its attributes.

    Attributes:
        points: Point or vertex coordinates, shape `[N, 3]`.
        fields: Attributes by normalized name, each of shape `[N]` or `[F]`. The name of an
            unnamed column is its 0-based index.
        faces: Vertex indices, shape `[F, 3]`, or None for a point cloud.
        unnamed_fields: The keys of `fields` whose meaning the file does not specify.
        unit: The length of one coordinate unit in meters, or None if the file declares none.
    """

    points: Array
    fields: Mapping[str, Array] = field(default_factory=dict)
    faces: Array | None = None
    unnamed_fields: tuple[str, ...] = ()
    unit: float | None = None

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array]) -> "Shape":
        """Build a point cloud from named columns.

        Args:
            columns: Arrays of `N` values each, three of which must name the coordinate axes.

        Returns:
            A shape with the remaining columns as its fields.
        """
        names = [normalize_field_name(name) for name in columns]
        axes = find_axes(names)
        if not axes:
            listing = ", ".join(list(columns)[:12])
            raise PcdaError(f"The file has no columns named x, y and z, only {listing}.")
        fields = dict(zip(names, columns.values(), strict=True))
        return cls(np.stack([np.ravel(fields.pop(axis)) for axis in axes], 1), fields)

    def validate(self) -> "Shape":
        """Validate the coordinates and the vertex indices.

        Returns:
            A copy with float64 coordinates and unpacked colors, without the faces that touch
            invalid depth pixels.
        """
        require(len(self.points), NO_POINTS_MESSAGE)
        if self.points.dtype.kind not in "fiu":
            cells = (str(value) for value in self.points.flat)
            invalid = next((cell for cell in cells if not NUMBER_PATTERN.fullmatch(cell)), "")
            raise PcdaError(f"The coordinates must be real numbers, but one is {invalid[:40]!r}.")
        check_count(len(self.points))
        points = np.asarray(self.points, np.float64)
        fields = {**_unpack_colors(self.fields), **self.fields}
        if self.faces is None or not len(self.faces):
            return replace(self, points=points, fields=fields, faces=None)
        faces = validate_vertex_indices(self.faces, len(points))
        is_valid = compute_valid_face_mask(points, faces)
        if is_valid.all():
            return replace(self, points=points, fields=fields, faces=faces)
        require(is_valid.any(), f"All {len(faces):,} faces have a vertex that is NaN or infinite.")
        for name, values in fields.items():
            if len(values) == len(faces) != len(points):
                fields[name] = values[is_valid]
        return replace(self, points=points, fields=fields, faces=faces[is_valid])

    def convert_unit(self, unit: Unit | None) -> "Shape":
        """Rescale the coordinates from the file's declared unit to the unit of its domain.

        Args:
            unit: The unit that the user stated for the domain, or None.

        Returns:
            The shape in `unit`. It is unchanged if either unit is unknown.
        """
        if unit is None or self.unit is None:
            return self
        meters = METERS_PER_UNIT[unit]
        return replace(self, points=self.points * (self.unit / meters), unit=meters)

    def _infer_part_field(self) -> str | None:
        """Return a field in `PART_FIELD_NAMES`, or the last unnamed one if it is unambiguous."""
        for name in PART_FIELD_NAMES:
            if name in self.fields:
                return name
        if len(self.unnamed_fields) in (0, 3, 6):  # colors, normals or both
            return None
        *preceding, last = (self.fields[name] for name in self.unnamed_fields)
        if last.dtype.kind not in "fiub":
            return None
        if len(np.unique(last)) > min(MAX_INFERRED_PARTS, len(last) // 2):
            return None
        if preceding and not is_integer_valued(last):
            return None
        # After integer columns it could be blue or alpha, and after an intensity a ring index.
        require(
            not preceding or are_unit_normals(preceding),
            f"Column {self.unnamed_fields[-1]} is ambiguous: it may contain part labels or another "
            f"attribute. {COLUMNS_HINT}",
        )
        return self.unnamed_fields[-1]

    def _get_field(self, name: str) -> Array:
        require(
            name in self.fields,
            f"The file has no field {name!r}. {format_suggestion(name, self.fields)}",
        )
        return np.ravel(self.fields[name])

    def get_part_labels(self, label: str | int | None) -> Array | None:
        """Extract the part labels.

        Args:
            label: The name or column index of the label field. None infers the field.

        Returns:
            int32 labels, shape `[N]` or `[F]`, with -1 for NaN, or None if there are no labels.
        """
        if label is None:
            label = self._infer_part_field()
        if label is None or not self.fields:
            return None
        name = normalize_field_name(str(label))
        values = self._get_field(name)
        subject = f"Column {name}" if name.isdigit() else f"The field {name!r}"
        message = f"{subject} does not contain integer part labels. Check --columns."
        require(values.dtype.kind in "fiub", message)
        values = np.nan_to_num(values.astype(np.float64), nan=-1)
        require(((values == values.round()) & (abs(values) < 2**31)).all(), message)
        valid_sizes = len(self.points), len(self.points if self.faces is None else self.faces)
        require(
            len(values) in valid_sizes,
            f"{subject} has {len(values):,} values, which is not one for each point or face.",
        )
        return values.astype(np.int32)

    def stack_channels(self, names: Sequence[str]) -> Array | None:
        """Stack per-point fields into a matrix.

        Args:
            names: `C` field names, or indices of unnamed columns.

        Returns:
            float32 values, shape `[N, C]`, or None if `names` is empty.
        """
        columns = []
        for requested in map(normalize_field_name, names):
            aliases = requested, *FIELD_ALIASES.get(requested, ())
            name = next((alias for alias in aliases if alias in self.fields), requested)
            values = self._get_field(name)
            require(
                values.dtype.kind in "fiub" and len(values) == len(self.points),
                f"The field {name!r} must contain one number for each of the "
                f"{len(self.points):,} points, but has {len(values):,} values of {values.dtype}.",
            )
            columns.append(values.astype(np.float32))
        return np.column_stack(columns) if columns else None

    def to_raw_cloud(self, parts: Array | None = None, channels: Sequence[str] = ()) -> RawCloud:
        """Convert the shape to a point cloud.

        A mesh is sampled uniformly by area, with a fixed seed. Each sample takes the attributes of
        its face, or of that face's nearest vertex.

        Args:
            parts: Part labels, shape `[N]` or `[F]`.
            channels: The names of the fields to include as channels.

        Returns:
            The `N` points of a point cloud, or `SURFACE_SAMPLE_COUNT` samples of a mesh.
        """
        values = self.stack_channels(channels)
        if self.faces is None:
            return RawCloud(self.points, parts, values, self.unit)
        points, face_indices = sample_surface(self.points, self.faces, SURFACE_SAMPLE_COUNT)
        if parts is None and values is None:
            return RawCloud(points, unit=self.unit)
        triangles = self.faces[face_indices]
        nearest = np.linalg.norm(self.points[triangles] - points[:, None], axis=2).argmin(1)
        vertex_indices = triangles[np.arange(len(triangles)), nearest]
        if parts is not None:
            parts = parts[vertex_indices if len(parts) == len(self.points) else face_indices]
        return RawCloud(
            points, parts, None if values is None else values[vertex_indices], self.unit
        )

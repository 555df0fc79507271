"""Conversion of Open3D's point clouds and meshes, without importing Open3D."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.errors import require
from pcda.io.readers.names import VECTOR_FIELDS, normalize_field_name
from pcda.io.readers.shape import NO_POINTS_MESSAGE, Shape

GEOMETRY_TYPES = ("PointCloud", "TriangleMesh")


def is_open3d_object(value: object) -> bool:
    """Return whether the type of `value` is defined by Open3D."""
    return type(value).__module__.partition(".")[0] == "open3d"


def is_open3d_geometry(value: object) -> bool:
    """Return whether `value` is an Open3D point cloud or mesh, of the legacy or the tensor API."""
    return is_open3d_object(value) and type(value).__name__ in GEOMETRY_TYPES


def convert_open3d_array(value: Any) -> NDArray[Any]:
    """Convert an Open3D `Tensor` on any device, or a legacy vector, to a NumPy array."""
    return value.cpu().numpy() if hasattr(value, "cpu") else np.asarray(value)


def convert_open3d_geometry(geometry: Any) -> Shape:
    """Convert an Open3D point cloud or triangle mesh.

    Args:
        geometry: An object for which `is_open3d_geometry` is true.

    Returns:
        The validated shape, with the colors, normals and scalar attributes as its fields.
    """
    require(not geometry.is_empty(), NO_POINTS_MESSAGE)
    attributes, triangles = _get_attributes(geometry)
    points = convert_open3d_array(attributes.pop("positions"))
    fields: dict[str, NDArray[Any]] = {}
    for name, attribute in attributes.items():
        values = convert_open3d_array(attribute)
        if name in VECTOR_FIELDS and values.shape == points.shape:
            fields.update(zip(VECTOR_FIELDS[name], values.T, strict=True))
        elif values.size == len(points):
            fields[normalize_field_name(name)] = values.ravel()
    faces = None if triangles is None else convert_open3d_array(triangles)
    return Shape(points, fields, faces).validate()


def _get_attributes(geometry: Any) -> tuple[dict[str, Any], Any]:
    """Return the per-point attributes by their tensor API names, and any triangle indices."""
    if hasattr(geometry, "point"):
        return dict(geometry.point.items()), None
    if hasattr(geometry, "vertex"):
        return dict(geometry.vertex.items()), dict(geometry.triangle.items()).get("indices")
    if hasattr(geometry, "points"):
        colors, normals = geometry.colors, geometry.normals
        return {"positions": geometry.points, "colors": colors, "normals": normals}, None
    colors, normals = geometry.vertex_colors, geometry.vertex_normals
    attributes = {"positions": geometry.vertices, "colors": colors, "normals": normals}
    return attributes, geometry.triangles

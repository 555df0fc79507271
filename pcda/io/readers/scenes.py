"""Flattening of the scene graphs that trimesh loads."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from pcda.errors import require
from pcda.io.readers.shape import Array, Shape

logging.getLogger("trimesh").setLevel(logging.ERROR)  # silences warnings about unused materials

MAX_INSTANCED_ELEMENTS = 10_000_000  # vertices and faces that repeated instances may add


def transform_vertices(scene: Any, node: str, mesh: Any) -> Array:
    """Apply a node's world transform to its mesh.

    Args:
        scene: A `trimesh.Scene`.
        node: The name of the node.
        mesh: The node's geometry, with `N` vertices.

    Returns:
        World coordinates, shape `[N, 3]`.
    """
    import trimesh

    return trimesh.transform_points(mesh.vertices, scene.graph[node][0])


def flatten_scene(
    scene: Any, transform: Callable[[Any, str, Any], Array] = transform_vertices
) -> Shape:
    """Merge all instances of a scene into one shape.

    Args:
        scene: A `trimesh.Scene`.
        transform: A function with the signature of `transform_vertices`.

    Returns:
        The unvalidated mesh in world coordinates, or a point cloud if the scene has no faces.
    """
    meshes = {name: mesh for name, mesh in scene.geometry.items() if hasattr(mesh, "faces")}
    meshes = meshes or scene.geometry
    sizes = {
        name: len(mesh.vertices) + len(getattr(mesh, "faces", ())) for name, mesh in meshes.items()
    }
    nodes_by_mesh = scene.graph.geometry_nodes
    nodes = [(node, name) for name in meshes for node in nodes_by_mesh.get(name, ())]
    require(nodes, "The scene contains no mesh.")
    added_count = sum(sizes[name] for _, name in nodes) - sum(sizes.values())
    require(
        added_count <= MAX_INSTANCED_ELEMENTS,
        f"The scene's instances add {added_count:,} vertices and faces; the limit is "
        f"{MAX_INSTANCED_ELEMENTS:,}.",
    )
    points, faces, offset = [], [], 0
    for node, name in nodes:
        points.append(transform(scene, node, meshes[name]))
        if hasattr(meshes[name], "faces"):
            faces.append(np.asarray(meshes[name].faces).reshape(-1, 3) + offset)
        offset += len(points[-1])
    return Shape(np.concatenate(points), faces=np.concatenate(faces) if faces else None)

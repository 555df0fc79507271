"""Reader for binary glTF (GLB) files."""

import io
import json
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pcda.errors import require
from pcda.io.readers.scenes import flatten_scene, transform_vertices
from pcda.io.readers.shape import Array, Shape, check_count, check_not_truncated
from pcda.utils.extras import import_extra

DRACO_EXTENSION = "KHR_draco_mesh_compression"
UNSUPPORTED_EXTENSIONS = (
    "EXT_mesh_gpu_instancing",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
)
TRIANGLE_FAN_MODE = 6
JSON_OFFSET = 20  # the file header and the header of the JSON chunk
CHUNK_HEADER_BYTES = 8


def split_glb(content: bytes) -> tuple[dict[str, Any], bytes]:
    """Split a GLB file after its JSON chunk.

    Args:
        content: The bytes of the file.

    Returns:
        The parsed JSON document, and the remaining chunks with their headers.
    """
    require(content.startswith(b"glTF"), "The file has no GLB header.")
    version, size, json_size = struct.unpack_from("<III", content, 4)
    require(version == 2, f"The file has glTF version {version}; only version 2 is supported.")
    end = JSON_OFFSET + json_size
    buffer_end = end + CHUNK_HEADER_BYTES + int.from_bytes(content[end : end + 4], "little")
    check_not_truncated(
        len(content) >= min(size, buffer_end), f"it has {len(content):,} of {size:,} bytes"
    )
    return json.loads(content[JSON_OFFSET:end]), content[end:]


def _join_glb(document: dict[str, Any], chunks: bytes) -> bytes:
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    sizes = struct.pack("<III", 2, JSON_OFFSET + len(text) + len(chunks), len(text))
    return b"".join([b"glTF", sizes, b"JSON", text, chunks])


def _check_features(document: dict[str, Any]) -> None:
    """Reject the glTF features for which trimesh silently returns incorrect geometry."""
    extensions = [*document.get("extensionsUsed", ()), *document.get("extensionsRequired", ())]
    for name in UNSUPPORTED_EXTENSIONS:
        require(
            name not in extensions,
            f"The glTF extension {name} is not supported. Export the file without it.",
        )
    if DRACO_EXTENSION in extensions:
        import_extra("draco", "Reading a GLB file with Draco compression")
    for accessor in document.get("accessors", ()):
        check_count(accessor["count"] // 3, item_name="points or faces")
    for index, mesh in enumerate(document.get("meshes", ())):
        for primitive in mesh["primitives"]:
            require(
                primitive.get("mode") != TRIANGLE_FAN_MODE,
                f"Mesh {index} uses triangle fans. Export it as triangles.",
            )
            positions = document["accessors"][primitive["attributes"]["POSITION"]]
            require(
                "sparse" not in positions and not positions.get("normalized"),
                f"Mesh {index} has sparse or quantized positions. Export them as floats.",
            )
            require(
                "bufferView" in positions or DRACO_EXTENSION in primitive.get("extensions", ()),
                f"The position accessor of mesh {index} has no buffer view.",
            )


def _adapt_document(document: dict[str, Any]) -> None:
    """Edit `document` in place, so that trimesh retains all nodes and the skinning attributes."""
    for index, node in enumerate(document.get("nodes", ())):
        node["name"] = f"node{index}"
        node.pop("camera", None)  # trimesh drops a camera's node, with its mesh and children
    for mesh in document.get("meshes", ()):
        for primitive in mesh["primitives"]:
            attributes = primitive["attributes"]
            for name in list(attributes):
                if name.startswith(("JOINTS_", "WEIGHTS_")):
                    attributes[f"_{name}"] = attributes[name]  # trimesh keeps custom attributes


def _compute_joint_matrices(
    document: dict[str, Any], chunks: bytes, skin: dict[str, Any], scene: Any
) -> Array:
    """Return each joint's transform from the bind pose to world coordinates, shape `[J, 4, 4]`."""
    matrices = np.array([scene.graph[f"node{index}"][0] for index in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return matrices
    accessor = document["accessors"][skin["inverseBindMatrices"]]
    view = document["bufferViews"][accessor["bufferView"]]
    offset = CHUNK_HEADER_BYTES + view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
    column_major = np.frombuffer(chunks, "<f4", matrices.size, offset).reshape(-1, 4, 4)
    return matrices @ column_major.transpose(0, 2, 1)


def _transform_skinned_vertices(
    document: dict[str, Any], chunks: bytes, scene: Any, node: str, mesh: Any
) -> Array:
    """Apply linear blend skinning, which replaces the node's transform if the node has a skin."""
    # trimesh appends `_1`, `_2`, ... to the node name for each primitive of a mesh.
    skin_index = document["nodes"][int(node.removeprefix("node").partition("_")[0])].get("skin")
    if skin_index is None:
        return transform_vertices(scene, node, mesh)
    matrices = _compute_joint_matrices(document, chunks, document["skins"][skin_index], scene)
    vertices = np.column_stack([mesh.vertices, np.ones(len(mesh.vertices))])
    attributes = getattr(mesh, "vertex_attributes", {})
    blended = np.zeros_like(vertices)
    for name in attributes:
        if name.startswith("_JOINTS_"):
            influences = attributes[name].T, attributes[name.replace("JOINTS", "WEIGHTS")].T
            for joints, weights in zip(*influences, strict=True):
                blended += weights[:, None] * np.einsum("nij,nj->ni", matrices[joints], vertices)
    # Draco data is decoded without weights. Such vertices follow the first joint.
    is_unweighted = blended[:, 3] == 0
    blended[is_unweighted] = vertices[is_unweighted] @ matrices[0].T
    return blended[:, :3] / blended[:, 3:]  # the last column is the sum of the weights


def parse_glb(document: dict[str, Any], chunks: bytes) -> Shape:
    """Merge all instances in the default scene of a GLB file.

    Args:
        document: The JSON document from `split_glb`, which is modified.
        chunks: The remaining chunks from `split_glb`.

    Returns:
        The unvalidated mesh in world coordinates, or a point cloud if the scene has no faces.
    """
    import trimesh

    _check_features(document)
    _adapt_document(document)
    file = io.BytesIO(_join_glb(document, chunks))
    scene = trimesh.load_scene(file, "glb", process=False, skip_materials=True)
    for name, mesh in scene.geometry.items():
        require(
            mesh.vertices.any() or not hasattr(mesh, "faces"),
            f"The mesh {name!r} is empty, or has corrupt Draco data.",
        )
    return flatten_scene(scene, partial(_transform_skinned_vertices, document, chunks))


def read_glb(path: Path) -> Shape:
    """Read a GLB file.

    Args:
        path: The file.

    Returns:
        The result of `parse_glb`. Its unit is undeclared: glTF specifies meters, but many
        exporters write the model's coordinates unconverted.
    """
    return parse_glb(*split_glb(path.read_bytes()))

"""GLB files."""

import json
import struct

import numpy as np
import pytest
import trimesh
from sample_files import BOX, assert_peak_memory_below, build_glb, compute_area
from trimesh.exchange.gltf import export_glb
from trimesh.transformations import rotation_matrix, translation_matrix

from pcda.errors import PcdaError
from pcda.io.readers import read_shape


def test_draco_is_decoded(tmp_path):
    pytest.importorskip("DracoPy")
    content = export_glb(BOX, extension_draco=True)
    (tmp_path / "a.glb").write_bytes(content)
    assert compute_area(read_shape(tmp_path / "a.glb")) == pytest.approx(28, rel=1e-3)
    (tmp_path / "a.glb").write_bytes(content.replace(b"DRACO", b"?????"))
    with pytest.raises(PcdaError, match="Draco"):
        read_shape(tmp_path / "a.glb")


@assert_peak_memory_below(100e6)
def test_instances_are_transformed_and_their_total_size_is_limited(tmp_path):
    sphere, path = trimesh.creation.icosphere(5), tmp_path / "a.glb"

    def write_instances(count):
        nodes = [{"mesh": 0, "translation": [3 * i, 0, 0]} for i in range(count)]
        path.write_bytes(build_glb(sphere, nodes=nodes, scenes=[{"nodes": list(range(count))}]))

    write_instances(3)
    assert np.ptp(read_shape(path).points, axis=0) == pytest.approx([8, 2, 2])
    write_instances(400)
    with pytest.raises(PcdaError, match="instances add"):
        read_shape(path)
    path.write_bytes(build_glb(BOX, extensionsUsed=["EXT_mesh_gpu_instancing"]))
    with pytest.raises(PcdaError, match="instancing"):
        read_shape(path)


def write_skinned_box(path, joint_matrices, bind_matrices, weights):
    """Write `BOX` with two joints, under a node whose transform glTF requires to be ignored."""
    arrays = [
        (BOX.vertices.astype("<f4"), "VEC3", 5126),
        (BOX.faces.astype("<u4").ravel(), "SCALAR", 5125),
        (np.tile(np.array([0, 1, 0, 0], "u1"), (8, 1)), "VEC4", 5121),
        (np.pad(weights, [(0, 0), (0, 2)]).astype("<f4"), "VEC4", 5126),
        (np.linalg.inv(bind_matrices).transpose(0, 2, 1).astype("<f4"), "MAT4", 5126),
    ]
    buffer, views, accessors = b"", [], []
    for index, (array, kind, component) in enumerate(arrays):
        views.append(dict(buffer=0, byteOffset=len(buffer), byteLength=array.nbytes))
        accessors.append(
            dict(bufferView=index, count=len(array), type=kind, componentType=component)
        )
        buffer += array.tobytes()
    primitive = dict(attributes=dict(POSITION=0, JOINTS_0=2, WEIGHTS_0=3), indices=1)
    joints = [dict(matrix=matrix.T.ravel().tolist()) for matrix in joint_matrices]
    document = dict(
        asset=dict(version="2.0"),
        buffers=[dict(byteLength=len(buffer))],
        bufferViews=views,
        accessors=accessors,
        meshes=[dict(primitives=[primitive, primitive])],
        skins=[dict(joints=[1, 2], inverseBindMatrices=4)],
        nodes=[dict(mesh=0, skin=0, scale=[0.01, 5, 1]), *joints],
        scenes=[dict(nodes=[0, 1, 2])],
    )
    text = json.dumps(document).encode().ljust(4096)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text
    chunks += struct.pack("<I4s", len(buffer), b"BIN") + buffer
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


@pytest.mark.parametrize("displacement", [0, 3])
def test_skinned_mesh_follows_its_joints_instead_of_its_node(displacement, tmp_path):
    bind_matrices = np.array([translation_matrix([0, 1, 0]), rotation_matrix(1, [1, 2, 3])])
    root = rotation_matrix(np.pi / 2, [1, 0, 0])
    joint_matrices = root @ [np.eye(4), translation_matrix([0, 0, displacement])] @ bind_matrices
    second_weight = np.linspace(0, 1, 8)
    weights = np.column_stack([1 - second_weight, second_weight])
    shape = read_shape(
        write_skinned_box(tmp_path / "a.glb", joint_matrices, bind_matrices, weights)
    )
    expected = (BOX.vertices + np.outer(second_weight, [0, 0, displacement])) @ root[:3, :3].T
    np.testing.assert_allclose(shape.points, np.tile(expected, (2, 1)), atol=1e-5)


def test_children_of_a_camera_node_are_read(tmp_path):
    nodes = [{"camera": 0, "children": [1], "scale": [2, 2, 2]}, {"mesh": 0}]
    cameras = [{"type": "perspective", "perspective": {"yfov": 1, "znear": 1, "aspectRatio": 1}}]
    content = build_glb(BOX, nodes=nodes, cameras=cameras, scenes=[{"nodes": [0]}])
    (tmp_path / "a.glb").write_bytes(content)
    assert compute_area(read_shape(tmp_path / "a.glb")) == pytest.approx(4 * 28)

"""Part labels and surface samples of a `Shape`."""

import numpy as np
import pytest
import trimesh
from sample_files import (
    BOX,
    CLOUD_FILES,
    COLORS,
    NORMALS,
    PARTS,
    POINTS,
    SPARSE_IDS,
    write_file,
    write_table,
)

from pcda.datasets import PartFolder
from pcda.errors import PcdaError
from pcda.io.readers import Shape, read_shape


@pytest.mark.parametrize(
    ("name", "label"),
    [
        *(
            (name, None)
            for name in ["binary.PLY", "ascii.pcd", "labeled.npy", "named.npz", "named.h5"]
        ),
        ("labeled.npy", 6),
        ("scan.laz", "Classification"),
    ],
)
def test_part_labels_are_read_from_a_column_or_a_field(name, label, tmp_path):
    write_file(tmp_path, name, CLOUD_FILES[name])
    (entry,) = PartFolder(tmp_path, label=label).entries()
    assert entry.read().parts.tolist() == PARTS.tolist()


@pytest.mark.parametrize(
    ("suffix", "attributes"),
    [
        (".xyz", [COLORS]),
        (".npy", [COLORS // 128]),
        (".xyzn", [np.eye(3)[PARTS - 4]]),
        (".txt", [NORMALS, COLORS // 128]),
        (".txt", [SPARSE_IDS]),
        (".npy", [NORMALS[:, 0]]),
        (".txt", [PARTS, COLORS]),
        (".pts", [PARTS]),
    ],
)
def test_colors_normals_and_intensities_are_not_inferred_as_part_labels(
    suffix, attributes, tmp_path
):
    write_table(tmp_path, suffix, POINTS, *attributes)
    assert PartFolder(tmp_path).entries()[0].read().parts is None


@pytest.mark.parametrize(("attributes", "names"), [(COLORS, "r,g,b"), (NORMALS[:, 0], "intensity")])
def test_ambiguous_last_column_requires_column_names(attributes, names, tmp_path):
    write_table(tmp_path, ".txt", POINTS, attributes, PARTS)
    inferred, explicit = PartFolder(tmp_path), PartFolder(tmp_path, columns=f"x,y,z,{names},part")
    with pytest.raises(PcdaError, match="--columns"):
        inferred.entries()[0].read()
    assert explicit.entries()[0].read().parts.tolist() == PARTS.tolist()
    assert explicit.settings() != inferred.settings()
    assert PartFolder(tmp_path, columns="x,y,z").entries()[0].read().parts is None


@pytest.mark.parametrize("attribute_name", ["vertex_attributes", "face_attributes"])
def test_surface_samples_inherit_vertex_or_face_labels(attribute_name, tmp_path):
    mesh = trimesh.util.concatenate([BOX, BOX.copy().apply_translation([9, 0, 0])])
    positions = mesh.vertices if attribute_name == "vertex_attributes" else mesh.triangles_center
    getattr(mesh, attribute_name)["part"] = (positions[:, 0] > 4).astype(np.int32)
    mesh.export(tmp_path / "two.ply")
    points, parts, *_ = PartFolder(tmp_path).entries()[0].read()
    assert (parts == (points[:, 0] > 4)).all()


@pytest.mark.parametrize("suffix", [".npy", ".pcd"])
@pytest.mark.parametrize("storage", ["bits", "opaque bits", "value", "opaque value", "signed"])
def test_packed_colors_are_unpacked(storage, suffix, tmp_path):
    colors = COLORS // [2, 1, 1] if storage == "opaque bits" else COLORS  # avoids NaN in text
    alpha = 0xFF000000 if storage in ("opaque bits", "opaque value", "signed") else 0
    bits = (colors @ [2**16, 2**8, 1] + alpha).astype(np.uint32)
    packed = bits.view(np.float32) if "bits" in storage else bits.astype(np.float64)
    if storage == "signed":
        packed = bits.view(np.int32)
    records = np.rec.fromarrays([*POINTS.T, packed], names="x,y,z,rgb")
    path = tmp_path / f"a{suffix}"
    if suffix == ".npy":
        np.save(path, records.reshape(7, 10))
    else:
        header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 70\nDATA ascii"
        np.savetxt(path, records, "%.10g", header=header, comments="")
    assert (read_shape(path).stack_channels(["red", "green", "blue"]) == colors).all()


def test_unit_conversion_requires_a_declared_and_a_stated_unit():
    declared, undeclared = Shape(POINTS, unit=0.001), Shape(POINTS)
    np.testing.assert_allclose(declared.convert_unit("in").points, POINTS / 25.4)
    assert declared.convert_unit("in").to_raw_cloud().unit == 0.0254
    assert declared.convert_unit(None) is declared
    assert undeclared.convert_unit("in") is undeclared

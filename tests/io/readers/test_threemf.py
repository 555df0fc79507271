"""3MF files: units, components and non-model objects."""

import zipfile

import numpy as np
import pytest
from sample_files import BOX, compute_area

from pcda.errors import PcdaError
from pcda.io.readers import read_shape

NAMESPACES = (
    'xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02" '
    'xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06"'
)
MESH = "<mesh><vertices>{}</vertices><triangles>{}</triangles></mesh>".format(
    "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in BOX.vertices),
    "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in BOX.faces),
)
BOX_OBJECT = f'<object id="1">{MESH}</object>'
TRANSLATION = 'transform="1 0 0 0 1 0 0 0 1 9 0 0"'


def format_model(objects, items="", unit=""):
    body = f"<resources>{objects}</resources><build>{items}</build>"
    return f'<?xml version="1.0"?><model {unit} {NAMESPACES}>{body}</model>'


def write_3mf(path, model, external_model=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("3D/3dmodel.model", model)
        if external_model:
            archive.writestr("3D/Objects/box.model", external_model)
    return path


@pytest.mark.parametrize(
    ("unit", "millimeters"), [("", 1), ('unit="inch"', 25.4), ('unit="micron"', 0.001)]
)
def test_declared_unit_is_recorded(unit, millimeters, tmp_path):
    model = format_model(BOX_OBJECT, '<item objectid="1"/>', unit)
    shape = read_shape(write_3mf(tmp_path / "a.3MF", model))
    np.testing.assert_allclose(shape.points, BOX.vertices)
    np.testing.assert_allclose(shape.convert_unit("mm").points, BOX.vertices * millimeters)


def test_components_are_merged_without_modifiers_and_unused_objects(tmp_path):
    components = "".join(
        f'<component p:path="/3D/Objects/box.model" objectid="{object_id}" {transform}/>'
        for object_id, transform in [(1, ""), (1, TRANSLATION), (2, "")]
    )
    objects = f'{BOX_OBJECT}<object id="2"><components>{components}</components></object>'
    model = format_model(objects, f'<item objectid="2" {TRANSLATION}/>')
    external_model = format_model(f'{BOX_OBJECT}<object id="2" type="other">{MESH}</object>')
    shape = read_shape(write_3mf(tmp_path / "a.3mf", model, external_model))
    assert compute_area(shape) == pytest.approx(2 * 28)
    assert (shape.points[:, 0].min(), shape.points[:, 0].max()) == (8.5, 18.5)
    with pytest.raises(PcdaError, match=r"object 1 in '3d/objects/box\.model', which is missing"):
        read_shape(write_3mf(tmp_path / "a.3mf", model))


def test_model_without_build_items_is_rejected(tmp_path):
    with pytest.raises(PcdaError, match="no build item"):
        read_shape(write_3mf(tmp_path / "a.3mf", format_model(BOX_OBJECT)))

"""STEP files: units, precision, visibility, and incomplete geometry."""

import numpy as np
import pytest
from sample_files import BOX, compute_area

from pcda.errors import PcdaError
from pcda.io.readers import read_shape

pytest.importorskip("cascadio")

MILLIMETER = "(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.))"
SURVEY_ORIGIN = np.array([512_345_678.25, 5_403_210_987.5, 300_000.0])


class StepBuilder:
    """Builds a STEP file from boxes. Each `add_*` method returns the ID of its entity."""

    def __init__(self, unit="mm"):
        self.entities = []
        definition = MILLIMETER
        if unit == "m":
            definition = MILLIMETER.replace(".MILLI.", "$")
        elif unit == "in":
            length = self.add_entity(
                f"LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),{self.add_entity(MILLIMETER)})"
            )
            dimensions = self.add_entity("DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.)")
            definition = (
                f"(CONVERSION_BASED_UNIT('INCH',{length})LENGTH_UNIT()NAMED_UNIT({dimensions}))"
            )
        self.context = self.add_entity(
            "(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT("
            f"({self.add_entity(definition)}))REPRESENTATION_CONTEXT('',''))"
        )

    def add_entity(self, definition):
        self.entities.append(f"#{len(self.entities) + 1} = {definition};")
        return f"#{len(self.entities)}"

    def add_vector(self, kind, values):
        return self.add_entity(f"{kind}('',({','.join(f'{value:.6f}' for value in values)}))")

    def add_placement(self, origin, axis=(0, 0, 1)):
        point, direction = (
            self.add_vector("CARTESIAN_POINT", origin),
            self.add_vector("DIRECTION", axis),
        )
        return self.add_entity(f"AXIS2_PLACEMENT_3D('',{point},{direction},$)")

    def add_face(self, vertices, plane):
        points = ",".join(self.add_vector("CARTESIAN_POINT", vertex) for vertex in vertices)
        loop = self.add_entity(f"POLY_LOOP('',({points}))")
        bound = self.add_entity(f"FACE_OUTER_BOUND('',{loop},.T.)")
        return self.add_entity(f"FACE_SURFACE('',({bound}),{plane},.T.)")

    def add_box(self, center=(0, 0, 0), defect=None):
        faces = []
        for vertices, normal in zip(BOX.triangles + center, BOX.face_normals, strict=True):
            plane = self.add_entity(f"PLANE('',{self.add_placement(vertices[0], normal)})")
            faces.append(self.add_face(vertices, plane))
        if defect:  # a face without area cannot be meshed
            faces.append(self.add_face(vertices[[0, 1, 0]], plane))
        if defect == "hole":
            del faces[0]
        shell = self.add_entity(f"CLOSED_SHELL('',({','.join(faces)}))")
        return self.add_entity(f"FACETED_BREP('name; with #1 = (and'' /* syntax',{shell})")

    def add_product(self, items):
        """Return the IDs of the product definition and of its shape representation."""
        shape = self.add_entity(f"SHAPE_REPRESENTATION('',({','.join(items)}),{self.context})")
        application = self.add_entity("APPLICATION_CONTEXT('')")
        context = self.add_entity(f"PRODUCT_CONTEXT('',{application},'')")
        stage = self.add_entity(f"PRODUCT_DEFINITION_CONTEXT('',{application},'design')")
        product = self.add_entity(f"PRODUCT('box','box','',({context}))")
        version = self.add_entity(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
        definition = self.add_entity(f"PRODUCT_DEFINITION('','',{version},{stage})")
        definition_shape = self.add_entity(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
        self.add_entity(f"SHAPE_DEFINITION_REPRESENTATION({definition_shape},{shape})")
        return definition, shape

    def add_assembly(self, positions):
        """Add one instance of a box at each of `positions`."""
        origin = self.add_placement((0, 0, 0))
        part, part_shape = self.add_product([origin, self.add_box()])
        placements = [self.add_placement(position) for position in positions]
        assembly, assembly_shape = self.add_product(placements)
        for placement in placements:
            usage = self.add_entity(f"NEXT_ASSEMBLY_USAGE_OCCURRENCE('','','',{assembly},{part},$)")
            usage_shape = self.add_entity(f"PRODUCT_DEFINITION_SHAPE('','',{usage})")
            transform = self.add_entity(f"ITEM_DEFINED_TRANSFORMATION('','',{origin},{placement})")
            relation = self.add_entity(
                f"(REPRESENTATION_RELATIONSHIP('','',{part_shape},{assembly_shape})"
                f"REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION({transform})"
                "SHAPE_REPRESENTATION_RELATIONSHIP())"
            )
            self.add_entity(f"CONTEXT_DEPENDENT_SHAPE_REPRESENTATION({relation},{usage_shape})")

    def add_style(self, item, template="STYLED_ITEM('',({style}),{item})"):
        style = self.add_entity("PRESENTATION_STYLE_ASSIGNMENT((NULL_STYLE(.NULL.)))")
        return self.add_entity(template.format(style=style, item=item))

    def write_file(self, path, encoding="utf-8"):
        header = (
            "ISO-10303-21;HEADER;/* it's a comment; */FILE_DESCRIPTION((''),'2;1');"
            "FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;"
        )
        lines = [header, *self.entities, "ENDSEC;", "END-ISO-10303-21;"]
        path.write_text("\n".join(lines), encoding)
        return path


@pytest.mark.parametrize(
    ("unit", "scale", "encoding"),
    [("mm", 1, "utf-8-sig"), ("m", 1000, "utf-8"), ("in", 25.4, "utf-8")],
)
def test_coordinates_are_converted_to_millimeters(unit, scale, encoding, tmp_path):
    builder = StepBuilder(unit)
    builder.add_product([builder.add_box()])
    shape = read_shape(builder.write_file(tmp_path / "a.STEP", encoding))
    np.testing.assert_allclose(np.ptp(shape.points, axis=0), BOX.extents * scale, rtol=1e-6)
    assert compute_area(shape) == pytest.approx(28 * scale**2)
    extents = np.ptp(shape.convert_unit(unit).points, axis=0)
    np.testing.assert_allclose(extents, BOX.extents, rtol=1e-6)


@pytest.mark.parametrize(
    ("unit", "scale", "is_assembly"), [("mm", 1, False), ("in", 25.4, False), ("m", 1000, True)]
)
def test_survey_coordinates_are_not_rounded(unit, scale, is_assembly, tmp_path):
    builder = StepBuilder(unit)
    centers = (SURVEY_ORIGIN / scale).round(3) + np.array([[0, 0, 0], [3.125, 0.5, 0]])
    if is_assembly:
        builder.add_assembly(centers)
    else:
        builder.add_product([builder.add_placement((0, 0, 0)), *map(builder.add_box, centers)])
    points = read_shape(builder.write_file(tmp_path / "a.stp")).points / scale
    expected = centers + BOX.bounds
    np.testing.assert_allclose([points.min(0), points.max(0)], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("mechanism", ["style", "layer", "representation"])
def test_hidden_bodies_are_omitted(mechanism, tmp_path):
    builder = StepBuilder()
    visible, hidden = builder.add_box(), builder.add_box((9, 0, 0))
    if mechanism == "representation":
        builder.add_product([visible])
        target = builder.add_product([hidden])[1]
    else:
        builder.add_product([visible, hidden])
        builder.add_style(visible)
        layer = f"PRESENTATION_LAYER_ASSIGNMENT('','',({hidden}))"
        target = builder.add_style(hidden) if mechanism == "style" else builder.add_entity(layer)
    builder.add_entity(f"INVISIBILITY(({target}))")
    shape = read_shape(builder.write_file(tmp_path / "a.stp"))
    np.testing.assert_allclose([shape.points.min(0), shape.points.max(0)], BOX.bounds, rtol=1e-6)


def test_only_body_is_read_even_if_hidden(tmp_path):
    builder = StepBuilder()
    builder.add_product([body := builder.add_box()])
    builder.add_entity(f"INVISIBILITY(({builder.add_style(body)}))")
    assert compute_area(read_shape(builder.write_file(tmp_path / "a.stp"))) == pytest.approx(28)


def test_hidden_instance_is_rejected(tmp_path):
    builder = StepBuilder()
    builder.add_product([body := builder.add_box()])
    template = "CONTEXT_DEPENDENT_OVER_RIDING_STYLED_ITEM('',({style}),{item},{style},({item}))"
    builder.add_entity(f"INVISIBILITY(({builder.add_style(body, template)}))")
    with pytest.raises(PcdaError, match="one instance of a part as hidden"):
        read_shape(builder.write_file(tmp_path / "a.stp"))


@pytest.mark.parametrize("has_local_part", [False, True])
def test_external_parts_are_rejected_by_name(has_local_part, tmp_path):
    builder = StepBuilder()
    builder.add_product([builder.add_box() if has_local_part else builder.add_placement((0, 0, 0))])
    document_type = builder.add_entity("DOCUMENT_TYPE('')")
    for name in "parts/lid.STP", "drawing.pdf":
        builder.add_entity(f"DOCUMENT_FILE('{name}','',$,{document_type},'',$)")
    with pytest.raises(PcdaError, match=r"other files \(parts/lid\.STP\)"):
        read_shape(builder.write_file(tmp_path / "a.stp"))


def test_unmeshed_face_is_rejected_only_if_it_leaves_a_hole(tmp_path):
    paths = {}
    for defect in "sliver", "hole":
        builder = StepBuilder()
        builder.add_product([builder.add_box(defect=defect)])
        paths[defect] = builder.write_file(tmp_path / f"{defect}.stp")
    assert compute_area(read_shape(paths["sliver"])) == pytest.approx(28)
    with pytest.raises(PcdaError, match="could not mesh 1 of the STEP file's 12 faces"):
        read_shape(paths["hole"])


@pytest.mark.parametrize(
    ("removed_prefix", "cause"),
    [("END-ISO", "truncated"), ("#3 =", "undefined|corrupt"), ("#13 =", "undefined|corrupt")],
)
def test_corrupt_file_is_rejected(removed_prefix, cause, tmp_path):
    builder = StepBuilder()
    builder.add_product([builder.add_box()])
    path = builder.write_file(tmp_path / "a.stp")
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line for line in lines if not line.startswith(removed_prefix)))
    with pytest.raises(PcdaError, match=cause):
        read_shape(path)

"""Reader for 3MF files."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcda.errors import require
from pcda.io.readers.scenes import flatten_scene
from pcda.io.readers.shape import Shape, check_bytes, open_zip_archive

METERS_PER_3MF_UNIT = {
    "micron": 1e-6,
    "millimeter": 0.001,
    "millimeters": 0.001,  # what trimesh reports if the file has no unit attribute
    "centimeter": 0.01,
    "inch": 0.0254,
    "foot": 0.3048,
    "meter": 1.0,
}
RELATIONSHIPS_NAME = "_rels/.rels"
PATH_ATTRIBUTE = "{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path"
NON_MODEL_TYPES = ("support", "solidsupport", "other")  # print supports and slicer modifiers


def _filter_references(models: dict[str, Any]) -> None:
    """Remove references to non-model objects, and reject what trimesh would silently omit."""
    object_types = {
        (name, element.get("id")): element.get("type")
        for name, model in models.items()
        for element in model.iter("{*}object")
    }
    for name, model in models.items():
        require(
            model.find(".//{*}beamlattice") is None,
            "3MF beam lattices are not supported. Export the model as a triangle mesh.",
        )
        for reference in list(model.iter("{*}item", "{*}component")):
            target = reference.get(PATH_ATTRIBUTE, name).strip("/").lower()
            object_id = reference.get("objectid")
            require(
                (target, object_id) in object_types,
                f"The 3MF file refers to object {object_id} in {target!r}, which is missing.",
            )
            require(
                target == name or reference.tag.endswith("component"),
                f"A 3MF build item refers directly to {target!r}, which is not supported. "
                "Export the file without the production extension.",
            )
            if object_types[target, object_id] in NON_MODEL_TYPES:
                reference.getparent().remove(reference)


def read_3mf(path: Path) -> Shape:
    """Read a 3MF file, and merge its build items.

    Args:
        path: The file.

    Returns:
        The unvalidated mesh, in the file's declared unit.
    """
    import trimesh
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False)
    filtered = io.BytesIO()
    with open_zip_archive(path) as source, zipfile.ZipFile(filtered, "w") as archive:
        members = {member.filename.lower(): member for member in source.infolist()}
        check_bytes(sum(member.file_size for member in members.values()))
        models = {
            name: etree.fromstring(source.read(member), parser)
            for name, member in members.items()
            if name.endswith(".model")
        }
        require(models, "The archive contains no 3MF model.")
        _filter_references(models)
        require(
            any(model.find("{*}build/{*}item") is not None for model in models.values()),
            "The 3MF file has no build item that refers to a model.",
        )
        for name, model in models.items():
            archive.writestr(name, etree.tostring(model))
        if RELATIONSHIPS_NAME in members:
            archive.writestr(RELATIONSHIPS_NAME, source.read(members[RELATIONSHIPS_NAME]))
    filtered.seek(0)
    scene = trimesh.load_scene(filtered, "3mf", process=False)
    return replace(flatten_scene(scene), unit=METERS_PER_3MF_UNIT[scene.units or "millimeter"])

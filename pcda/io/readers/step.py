"""Reader for STEP files."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcda.errors import PcdaError, require
from pcda.geometry.meshes import compute_area, compute_hole_area
from pcda.io.readers.glb import parse_glb, split_glb
from pcda.io.readers.shape import Array, Shape, check_not_truncated
from pcda.io.readers.step_entities import EntityGraph
from pcda.io.readers.text import decode_text
from pcda.utils.extras import import_extra

# Without merging, each B-rep face becomes one glTF primitive, so the faces can be counted.
TESSELLATION_SCRIPT = """
import pathlib, sys
sys.modules["trimesh"] = None  # skips an optional import that takes most of the start-up time
import cascadio
options = dict(tol_relative=True, use_parallel=False, merge_primitives=False)
pathlib.Path(sys.argv[1]).write_bytes(cascadio.load(sys.stdin.buffer.read(), **options))
"""
# Rounding errors, relative to the longest side of the bounding box.
NEGLIGIBLE_ROUNDING_ERROR, MAX_ROUNDING_ERROR = 1e-4, 1e-2
MAX_HOLE_FRACTION = 1e-3  # of the surface area; OpenCASCADE often fails on harmless sliver faces


class _Tessellation(NamedTuple):
    points: Array  # [N, 3], in meters
    faces: Array  # [F, 3]
    brep_face_count: int
    rounding_error: float  # in meters, because cascadio returns float32

    @property
    def extent(self) -> float:
        return float(np.ptp(self.points, axis=0).max())


def _run_cascadio(content: bytes) -> bytes:
    """Convert STEP to GLB in a subprocess, because OpenCASCADE crashes on corrupt input."""
    timeout = 60 + 20 * len(content) // 2**20
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "mesh.glb")
        command = [sys.executable, "-P", "-c", TESSELLATION_SCRIPT, str(output)]
        try:
            result = subprocess.run(command, input=content, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise PcdaError(f"Tessellation timed out after {timeout} seconds.") from error
        require(
            b"Unresolved Reference" not in result.stdout,
            "The STEP file refers to undefined entities.",
        )
        require(
            result.returncode == 0 and output.stat().st_size,
            "OpenCASCADE could not mesh any face: the STEP file is corrupt, or has no surfaces.",
        )
        return output.read_bytes()


def _find_max_coordinate(document: dict[str, Any]) -> float:
    """Return the largest magnitude among the local vertices and node translations of a GLB file."""
    values = [0.0]
    for accessor in document.get("accessors", ()):
        if accessor["type"] == "VEC3":
            values += [*accessor.get("min", ()), *accessor.get("max", ())]
    for node in document.get("nodes", ()):
        values += node.get("matrix", ())[12:15]
    return float(np.abs(values).max())


def _tessellate_entities(graph: EntityGraph) -> _Tessellation:
    document, chunks = split_glb(_run_cascadio(graph.to_bytes()))
    require(document.get("meshes"), "OpenCASCADE could not mesh any face of the STEP file.")
    face_count = sum(len(mesh["primitives"]) for mesh in document["meshes"])
    rounding_error = _find_max_coordinate(document) * float(np.finfo(np.float32).eps)
    shape = parse_glb(document, chunks)
    if shape.faces is None:
        raise PcdaError("The STEP file contains only curves or points, and no surfaces.")
    return _Tessellation(shape.points, shape.faces, face_count, rounding_error)


def _tessellate_near_origin(graph: EntityGraph, rounded: _Tessellation) -> _Tessellation:
    """Repeat a tessellation whose survey coordinates were rounded, in a translated frame."""
    origin = rounded.points[0]
    graph.subtract_origin(origin)
    local = _tessellate_entities(graph)
    points = local.points + origin
    deviation = np.abs(
        [points.min(0) - rounded.points.min(0), points.max(0) - rounded.points.max(0)]
    )
    # A rotated placement of distant geometry does not commute with the translation.
    is_consistent = deviation.max() <= 4 * rounded.rounding_error + 0.05 * local.extent
    is_better = is_consistent and local.rounding_error < rounded.rounding_error
    mesh = local._replace(points=points) if is_better else rounded
    require(
        mesh.rounding_error <= MAX_ROUNDING_ERROR * mesh.extent,
        "The STEP model is too far from its origin: tessellation rounds its coordinates by "
        f"{1000 * mesh.rounding_error:.3g} mm. Export it with the origin near the model.",
    )
    return mesh


def _check_face_count(graph: EntityGraph, mesh: _Tessellation) -> None:
    """Reject a mesh that lacks B-rep faces, unless they have a negligible area."""
    face_count, min_shell_size = graph.count_faces()
    missing_count = face_count - mesh.brep_face_count
    if missing_count <= 0:
        return
    may_lack_body = missing_count >= min_shell_size  # a missing body leaves no hole
    max_hole_area = MAX_HOLE_FRACTION * compute_area(mesh.points, mesh.faces)
    require(
        not may_lack_body and compute_hole_area(mesh.points, mesh.faces) <= max_hole_area,
        f"OpenCASCADE could not mesh {missing_count:,} of the STEP file's {face_count:,} faces. "
        "Export the model from the CAD program as STL or 3MF.",
    )


def read_step(path: Path) -> Shape:
    """Tessellate the visible bodies of a STEP file.

    Args:
        path: The file.

    Returns:
        The unvalidated mesh, in millimeters.

    Raises:
        PcdaError: If the mesh would be incomplete, because parts are in other files or faces
            cannot be tessellated.
    """
    import_extra("step", "Reading a STEP file")
    text = decode_text(path.read_bytes())
    require("ISO-10303-21" in text, "The file has no ISO-10303-21 header, so it is not STEP.")
    check_not_truncated("END-ISO-10303-21" in text, "it has no END-ISO-10303-21 terminator")
    graph = EntityGraph(text)
    external_files = [name for name in graph.find_external_files() if name != path.name]
    require(
        not external_files,
        f"The STEP assembly has external parts in other files ({', '.join(external_files[:8])}). "
        "Export it as a single file.",
    )
    graph.remove_hidden_bodies()
    mesh = _tessellate_entities(graph)
    if mesh.rounding_error > NEGLIGIBLE_ROUNDING_ERROR * mesh.extent:
        mesh = _tessellate_near_origin(graph, mesh)
    _check_face_count(graph, mesh)
    return Shape(mesh.points * 1000, faces=mesh.faces, unit=0.001)

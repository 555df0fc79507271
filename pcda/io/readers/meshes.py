"""Readers for OBJ, OFF and STL files.

trimesh parses only STL here, because it resolves OBJ's relative indices incorrectly and
triangulates concave faces as fans.
"""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from pcda.errors import PcdaError, require
from pcda.geometry.meshes import concatenate_ranges, triangulate_polygons
from pcda.io.readers.shape import (
    MAX_POINTS,
    NO_POINTS_MESSAGE,
    Array,
    Shape,
    check_count,
    check_not_truncated,
)
from pcda.io.readers.text import decode_text, parse_ragged_rows

STL_HEADER_BYTES, STL_TRIANGLE_BYTES = 84, 50


def _read_uncommented_text(path: Path) -> str:
    return re.sub(r"#(?<!1\.#).*", "", decode_text(path.read_bytes()))  # 1.#INF is a number


def _check_lines(is_valid: Array, lines: list[str], text: str, defect: str) -> None:
    """Report the first invalid line, as a truncation if the file's `text` ends within it."""
    if is_valid.all():
        return
    index = int(is_valid.argmin())
    evidence = f"{defect}: {lines[index].strip()[:60]!r}"
    is_last = index == len(lines) - 1 and text.endswith(lines[index]) and text[-1] != "\n"
    check_not_truncated(not is_last, f"it ends in {evidence}")
    raise PcdaError(f"The file has {evidence}.")


def _parse_vertices(lines: list[str], text: str) -> Array:
    """Return the first three values of each line. Colors or normals may follow them."""
    check_count(len(lines))
    require(lines, NO_POINTS_MESSAGE)
    values, starts, sizes = parse_ragged_rows(lines)
    _check_lines(sizes >= 3, lines, text, "a vertex with fewer than 3 coordinates")
    return values[starts[:, None] + np.arange(3)]


def read_obj(path: Path) -> Shape:
    """Read an OBJ file, and merge its objects and groups.

    Args:
        path: The file.

    Returns:
        The unvalidated mesh, or a point cloud if the file has no faces.
    """
    text = re.sub(r"\\[ \t]*\n", " ", _read_uncommented_text(path))
    vertex_lines: list[str] = []
    face_lines, preceding_vertex_counts = [], []
    for keyword, values in re.findall(r"(?m)^[ \t]*(v|f|surf)[ \t](.*)", text):
        require(
            keyword != "surf",
            "The OBJ file has free-form surfaces ('surf'). Export them as a polygon mesh.",
        )
        if keyword == "v":
            vertex_lines.append(values)
        else:
            face_lines.append(values)
            preceding_vertex_counts.append(len(vertex_lines))
    points = _parse_vertices(vertex_lines, text)
    if not face_lines:
        return Shape(points)
    vertex_references = re.sub(r"/\S*", "", "\n".join(face_lines))  # drops textures and normals
    indices, _, sizes = parse_ragged_rows(vertex_references.split("\n"))
    _check_lines(sizes[-1:] >= 3, face_lines[-1:], text, "a face with fewer than 3 vertices")
    relative_bases = np.repeat(preceding_vertex_counts, sizes)
    indices = np.where(indices < 0, indices + relative_bases, indices - 1)
    return Shape(points, faces=triangulate_polygons(points, indices, sizes)[0])


def read_off(path: Path) -> Shape:
    """Read an ASCII OFF file.

    Args:
        path: The file.

    Returns:
        The unvalidated mesh, or a point cloud if the file has no faces.
    """
    text = _read_uncommented_text(path)
    header = re.match(r"\s*(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*", text)
    if not header:
        raise PcdaError("The file does not start with an ASCII OFF header.")
    vertex_count, face_count = int(header[1]), int(header[2])
    line_count = vertex_count + face_count
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    check_count(line_count, min(len(lines), line_count), "vertices and faces")
    points = _parse_vertices(lines[:vertex_count], text)
    if not face_count:
        return Shape(points)
    face_lines = lines[vertex_count:line_count]
    values, starts, value_counts = parse_ragged_rows(face_lines)
    sizes = values[starts]  # a color may follow the vertex indices
    is_valid = (sizes >= 0) & (sizes < value_counts)
    _check_lines(is_valid, face_lines, text, "a face with fewer indices than it declares")
    sizes = sizes.astype(np.int64)
    indices = values[concatenate_ranges(starts + 1, sizes)]
    return Shape(points, faces=triangulate_polygons(points, indices, sizes)[0])


def _load_ascii_stl(text: str) -> dict[str, Any]:
    from trimesh.exchange import stl

    without_names = re.sub(r"solid.*", "solid", text).replace(",", ".")
    return dict(stl.load_stl_ascii(io.BytesIO(without_names.encode())))


def read_stl(path: Path) -> Shape:
    """Read a binary or ASCII STL file, and merge its solids.

    Args:
        path: The file.

    Returns:
        The unvalidated mesh, with three separate vertices for each face.
    """
    from trimesh.exchange import stl

    content = path.read_bytes()
    face_count = int.from_bytes(content[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
    binary_size = STL_HEADER_BYTES + STL_TRIANGLE_BYTES * face_count
    if 0 <= len(content) - binary_size < STL_TRIANGLE_BYTES:  # some exporters append padding
        check_count(3 * face_count)
        loaded = stl.load_stl_binary(io.BytesIO(content[:binary_size]))
    else:
        text = decode_text(content).lower().replace("end solid", "endsolid")
        keywords = re.findall(r"(?m)^\s*(endsolid|solid|facet)", text.rpartition("endfacet")[2])
        if keywords[-1:] != ["endsolid"]:
            is_ascii = re.match(r"\s*solid.*\n\s*facet", text)
            check_not_truncated(not is_ascii, "its last solid has no 'endsolid' line")
            # A whole number of triangles indicates a wrong count instead.
            ends_within_triangle = (len(content) - STL_HEADER_BYTES) % STL_TRIANGLE_BYTES
            is_incomplete = STL_HEADER_BYTES < len(content) < binary_size
            check_not_truncated(
                not (is_incomplete and ends_within_triangle and face_count <= MAX_POINTS),
                f"it has {len(content):,} of the {binary_size:,} bytes that its header declares",
            )
            raise PcdaError(
                f"The file is not ASCII STL, and its {len(content):,} bytes do not match the "
                f"{face_count:,} triangles ({binary_size:,} bytes) of a binary STL header."
            )
        loaded = _load_ascii_stl(text)
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    require(solids, NO_POINTS_MESSAGE)
    points = np.concatenate([solid["vertices"] for solid in solids])
    return Shape(points, faces=np.arange(len(points)).reshape(-1, 3))

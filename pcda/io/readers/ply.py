"""Reader for PLY files.

trimesh, meshio and miniply all round survey coordinates to float32, so the format is parsed here.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcda.errors import PcdaError, require
from pcda.geometry.meshes import concatenate_ranges, triangulate_polygons, triangulate_strips
from pcda.io.readers.names import normalize_field_name
from pcda.io.readers.shape import NO_POINTS_MESSAGE, Array, Shape, check_count, check_not_truncated
from pcda.io.readers.text import MAX_HEADER_BYTES, decode_text, parse_numbers

TYPE_CODES = {
    **dict(char="b", uchar="B", short="h", ushort="H", int="i", uint="I", float="f", double="d"),
    **dict(int8="b", uint8="B", int16="h", uint16="H", int32="i", uint32="I", int64="q"),
    **dict(uint64="Q", float16="e", float32="f", float64="d"),
}
BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}


class _Property(NamedTuple):
    name: str
    dtype: str  # a type code that both `struct` and NumPy accept
    length_dtype: str | None = None  # the type of a list's length, or None for a scalar


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)
    has_all_lines: bool = False  # whether an ASCII body has one line for each declared row


def _parse_elements(header: str, encoding: str) -> list[_Element]:
    """Return the non-empty elements that `header` declares."""
    elements: list[_Element] = []
    for line in header.split("\n"):
        match line.split():
            case ["element", name, count, *_]:
                check_count(int(count), item_name=f"rows in the element {name!r}")
                elements.append(_Element(name, int(count)))
            case ["property", "list", length_type, value_type, name, *_]:
                dtypes = _get_dtype(value_type, encoding), _get_dtype(length_type, encoding)
                elements[-1].properties.append(_Property(name, *dtypes))
            case ["property", value_type, *words]:
                dtype = _get_dtype(value_type, encoding)
                elements[-1].properties.append(_Property(" ".join(words), dtype))
    return [element for element in elements if element.count > 0 and element.properties]


def _get_dtype(type_name: str, encoding: str) -> str:
    """Return the type code of a property. An ASCII body is parsed as float64 throughout."""
    return BYTE_ORDERS[encoding] + ("d" if encoding == "ascii" else TYPE_CODES[type_name])


def _check_body_size(is_complete: bool, element: _Element) -> None:
    require(
        is_complete or not element.has_all_lines,
        f"The PLY body has fewer values than the header declares, up to the element "
        f"{element.name!r}, although no line is missing.",
    )
    check_not_truncated(
        is_complete, f"it ends within the {element.count:,} rows of the element {element.name!r}"
    )


def _scan_rows(body: Array, element: _Element, row_count: int) -> tuple[Array, Array, int]:
    """Return byte offsets and value counts, each `[row_count, P]`, and the end offset."""
    layout = [(np.dtype(prop.dtype).itemsize, prop.length_dtype) for prop in element.properties]
    offsets, sizes, offset = [], [], 0
    try:
        for _ in range(row_count):
            for item_size, length_dtype in layout:
                size = 1
                if length_dtype:
                    size = int(struct.unpack_from(length_dtype, body.data, offset)[0])
                    offset += struct.calcsize(length_dtype)
                offsets.append(offset)
                sizes.append(size)
                offset += size * item_size
    except struct.error:  # a list's length is beyond the end of the body
        offset = len(body) + 1
    min_size = min(sizes, default=0)
    require(min_size >= 0, f"A list in the PLY element {element.name!r} has length {min_size}.")
    _check_body_size(offset <= len(body), element)
    return np.reshape(offsets, (row_count, -1)), np.reshape(sizes, (row_count, -1)), offset


def _read_element(body: Array, element: _Element) -> tuple[list[Array], list[Array], int]:
    """Return each property's flat values and per-row value counts, and the bytes consumed."""
    count, properties = element.count, element.properties
    (offsets,), (sizes,), stride = _scan_rows(body, element, 1)

    # Fast path: if all rows have the layout of the first, strided views replace the Python loop.
    is_uniform = count * stride <= len(body)
    for prop, offset, size in zip(properties, offsets, sizes, strict=True):
        if is_uniform and prop.length_dtype:
            length_offset = offset - struct.calcsize(prop.length_dtype)
            lengths = np.ndarray(count, prop.length_dtype, body, length_offset, stride)
            is_uniform = bool((lengths == size).all())
    values = []
    if is_uniform:
        for prop, offset, size in zip(properties, offsets, sizes, strict=True):
            strides = stride, np.dtype(prop.dtype).itemsize
            values.append(np.ndarray((count, size), prop.dtype, body, offset, strides).reshape(-1))
        return values, [np.broadcast_to(size, count) for size in sizes], count * stride

    has_lists = any(prop.length_dtype for prop in properties)
    _check_body_size(has_lists and count <= len(body), element)
    offsets, sizes, end = _scan_rows(body, element, count)
    for prop, offset, size in zip(properties, offsets.T, sizes.T, strict=True):
        byte_indices = concatenate_ranges(offset, size * np.dtype(prop.dtype).itemsize)
        values.append(body[byte_indices].view(prop.dtype))
    return values, list(sizes.T), end


def _read_header_and_body(path: Path) -> tuple[list[_Element], Array]:
    """Return the declared elements and the body as bytes. ASCII is converted to float64."""
    with path.open("rb") as file:
        prefix = file.read(MAX_HEADER_BYTES)
        end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)", prefix)
        header = decode_text(prefix[: end.start()]) if end else ""
        format_line = re.search(rf"(?m)^\s*format\s+({'|'.join(BYTE_ORDERS)})", header)
        if not (end and format_line):
            raise PcdaError("The file has no PLY header with 'format' and 'end_header' lines.")
        elements = _parse_elements(header, format_line[1])
        file.seek(end.end())
        body = np.fromfile(file, np.uint8)
    if format_line[1] == "ascii":
        text = decode_text(body.tobytes())
        has_all_lines = text.count("\n") >= sum(element.count for element in elements)
        elements = [replace(element, has_all_lines=has_all_lines) for element in elements]
        body = np.ascontiguousarray(parse_numbers(text)).view(np.uint8)
    return elements, body


def read_ply(path: Path) -> Shape:
    """Read an ASCII or binary PLY file.

    Args:
        path: The file.

    Returns:
        The unvalidated point cloud or mesh, with the scalar vertex and face properties as fields.
    """
    elements, body = _read_header_and_body(path)
    scalars: dict[str, dict[str, Array]] = {}
    index_lists: dict[str, tuple[Array, Array]] = {}
    for element in elements:
        all_values, all_sizes, byte_count = _read_element(body, element)
        body, scalars[element.name] = body[byte_count:], {}
        for prop, values, sizes in zip(element.properties, all_values, all_sizes, strict=True):
            if not prop.length_dtype:
                scalars[element.name][prop.name] = values
            elif prop.name.lower().startswith("vertex"):
                index_lists[element.name] = values, sizes
    require(
        not body.tobytes().strip(b" \r\n\0"),
        "The PLY body continues after the last element that the header declares.",
    )
    require("vertex" in scalars, NO_POINTS_MESSAGE)
    shape = Shape.from_columns(scalars["vertex"])
    for name in sorted(scalars.keys() & {"face", "tristrips"}):
        require(name in index_lists, f"The PLY element {name!r} has no list named vertex_indices.")
    face_blocks, face_fields = [], {}
    if "face" in index_lists:
        faces, polygon_indices = triangulate_polygons(shape.points, *index_lists["face"])
        face_blocks.append(faces)
        for name, values in scalars["face"].items():
            face_fields[normalize_field_name(name)] = values[polygon_indices]
    if "tristrips" in index_lists:
        face_blocks.append(triangulate_strips(*index_lists["tristrips"]))
    if not face_blocks:
        return shape
    return replace(shape, fields={**face_fields, **shape.fields}, faces=np.concatenate(face_blocks))

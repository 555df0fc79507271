"""Reader for LAS and LAZ files."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcda.errors import require
from pcda.io.readers.las_crs import convert_to_cartesian
from pcda.io.readers.names import normalize_field_name
from pcda.io.readers.shape import NO_POINTS_MESSAGE, Array, Shape, check_count, check_not_truncated

STANDARD_FIELDS = ("classification", "user_data", "intensity", "red", "green", "blue")
VLR_HEADER_BYTES = 54  # the minimum size of a variable-length record
EVLR_HEADER_BYTES = 60  # the minimum size of an extended variable-length record
NOISE_CLASSES = (7, 18)  # ASPRS "low noise" and "high noise"
COMPRESSION_MASK = 0xC0  # the bits of the point format ID that indicate LAZ
CHUNKED_COMPRESSORS = (2, 3)  # LASzip's pointwise and layered compressors with chunks
CHUNK_BYTES = 2**24  # decoding in chunks bounds the memory that a corrupt point count allocates


def _read_integer(file: BinaryIO, offset: int, size: int, signed: bool = False) -> int:
    file.seek(offset)
    return int.from_bytes(file.read(size), "little", signed=signed)


def _check_header(path: Path) -> None:
    """Check the counts and offsets that make laspy or LASzip hang or crash if they are corrupt."""
    size = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(105)
        require(prefix.startswith(b"LASF") and len(prefix) == 105, "The file has no LAS header.")
        header_size, point_offset, vlr_count, format_id = struct.unpack_from("<HIIB", prefix, 94)
        require(
            header_size + vlr_count * VLR_HEADER_BYTES <= point_offset <= size,
            f"The LAS header declares {vlr_count:,} variable-length records and point data at "
            f"byte {point_offset:,}, which is inconsistent with a file of {size:,} bytes.",
        )
        if format_id & COMPRESSION_MASK and _is_chunked(file, point_offset):
            _check_chunk_table(file, point_offset, size)


def _is_chunked(file: BinaryIO, point_offset: int) -> bool:
    """Return whether a LAZ file has a chunk table, which early LASzip releases did not write."""
    file.seek(0)
    user_id_offset = file.read(point_offset).find(b"laszip encoded")
    return _read_integer(file, user_id_offset - 2 + VLR_HEADER_BYTES, 2) in CHUNKED_COMPRESSORS


def _check_chunk_table(file: BinaryIO, point_offset: int, size: int) -> None:
    table_offset = _read_integer(file, point_offset, 8, signed=True)
    if table_offset == -1:  # a streaming writer stores the offset at the end
        table_offset = _read_integer(file, size - 8, 8, signed=True)
    else:
        check_not_truncated(
            table_offset <= size,
            f"it ends at byte {size:,}, before the LAZ chunk table at byte {table_offset:,}",
        )
    if 0 <= table_offset < size and _read_integer(file, table_offset, 4) == 0:  # the version
        chunk_count = _read_integer(file, table_offset + 4, 4)
        require(
            chunk_count < size,
            f"The LAZ chunk table declares {chunk_count:,} chunks in {size:,} bytes.",
        )


def _check_record_bytes(header: Any, size: int) -> None:
    """Report uncompressed point data that ends within a record."""
    record_count, remainder = divmod(size - header.offset_to_point_data, header.point_format.size)
    check_not_truncated(
        header.are_points_compressed or record_count >= header.point_count or not remainder,
        f"it ends within point {record_count + 1:,} of {header.point_count:,}",
    )


def compute_noise_mask(classes: Array) -> Array:
    """Return a mask, shape `[N]`, of the points in `NOISE_CLASSES`."""
    is_noise = np.isin(classes, NOISE_CLASSES)
    # Noise is a minority. Otherwise the codes are the user's classes, not those of ASPRS.
    return is_noise if is_noise.mean() <= 0.5 else np.zeros_like(is_noise)


@contextmanager
def open_las(path: Path) -> Iterator[Any]:
    """Check the header of a LAS or LAZ file, and provide its `laspy.LasReader`."""
    import laspy

    _check_header(path)
    size = path.stat().st_size
    with laspy.open(path, laz_backend=laspy.LazBackend.Laszip, read_evlrs=False) as file:
        header = file.header
        require(header.point_count, NO_POINTS_MESSAGE)
        _check_record_bytes(header, size)
        evlr_end = header.start_of_first_evlr + header.number_of_evlrs * EVLR_HEADER_BYTES
        if header.offset_to_point_data < header.start_of_first_evlr < evlr_end <= size:
            file.read_evlrs()  # they may contain the CRS
        yield file


def list_field_names(header: Any) -> list[str]:
    """Return the `STANDARD_FIELDS` that a `laspy.LasHeader` declares, and its extra dimensions."""
    names = [name for name in STANDARD_FIELDS if name in header.point_format.dimension_names]
    return [*names, *header.point_format.extra_dimension_names]


def read_las(path: Path, keep_noise: bool = False) -> Shape:
    """Read a LAS or LAZ file.

    Args:
        path: The file.
        keep_noise: Whether to keep the points in `NOISE_CLASSES`.

    Returns:
        The unvalidated point cloud in the frame of `convert_to_cartesian`, with NaN for withheld
        and noise points. Its fields are `STANDARD_FIELDS` and the extra dimensions.
    """
    with open_las(path) as file:
        header, point_format = file.header, file.header.point_format
        check_count(header.point_count)
        chunks: dict[str, list[Array]] = {
            name: [] for name in [*"xyz", "withheld", *list_field_names(header)]
        }
        for records in file.chunk_iterator(CHUNK_BYTES // point_format.size):
            for name, values in chunks.items():
                values.append(np.array(records[name]))
    check_count(header.point_count, sum(map(len, chunks["x"])))
    points = np.column_stack([np.concatenate(chunks.pop(axis)) for axis in "xyz"])
    is_valid = np.concatenate(chunks.pop("withheld")) == 0
    if not keep_noise:
        is_valid &= ~compute_noise_mask(np.concatenate(chunks["classification"]))
    require(is_valid.any(), f"All {len(points):,} points are withheld or classified as noise.")
    points[is_valid], unit = convert_to_cartesian(points[is_valid], header)
    points[~is_valid] = np.nan  # the remaining points keep their row indices
    fields = {normalize_field_name(name): np.concatenate(values) for name, values in chunks.items()}
    return Shape(points, fields, unit=unit)

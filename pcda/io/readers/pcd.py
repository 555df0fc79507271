"""Reader for PCD files.

pypcd4 rejects many files that PCL writes, and Open3D returns uninitialized memory for truncated
ones, so the format is parsed here.
"""

import re
import struct
from pathlib import Path

import numpy as np

from pcda.errors import PcdaError, require
from pcda.io.readers.shape import (
    NO_POINTS_MESSAGE,
    Shape,
    check_bytes,
    check_count,
    check_not_truncated,
)
from pcda.io.readers.text import MAX_HEADER_BYTES, decode_text, parse_numbers

DATA_LINE_PATTERN = re.compile(
    rb"[\r\n]\s*DATA\s+(ascii|binary|binary_compressed)[ \t]*(\r\n|\n|\r)"
)
MAX_LZF_RATIO = 100  # upper bound on the compression ratio of LZF


def _decompress_body(body: bytes, expected_size: int) -> bytes:
    import lzf

    compressed_size, size = struct.unpack_from("<II", body)
    check_not_truncated(
        len(body) >= 8 + compressed_size,
        f"it has {len(body) - 8:,} of {compressed_size:,} bytes of compressed data",
    )
    require(
        size == expected_size <= MAX_LZF_RATIO * compressed_size,
        f"The PCD header implies {expected_size:,} bytes of data, but the compressed block "
        f"declares {size:,} bytes in {compressed_size:,}.",
    )
    return lzf.decompress(body[8 : 8 + compressed_size], size)


def _remove_page_padding(body: bytes, size: int) -> bytes:
    """Return the `size` data bytes. PCL pads with zeros after them; old releases did so before."""
    padding_size = len(body) - size
    if padding_size > 0 and not any(body[:padding_size]) and any(body[size:]):
        return body[padding_size:]
    return body[:size]


def read_pcd(path: Path) -> Shape:
    """Read an ASCII, binary or compressed PCD file.

    Args:
        path: The file.

    Returns:
        The unvalidated point cloud, with the scalar fields of the file.
    """
    with path.open("rb") as file:
        prefix = file.read(MAX_HEADER_BYTES)
        data_line = DATA_LINE_PATTERN.search(prefix)
        if not data_line:
            raise PcdaError("The file has no PCD header that ends in a DATA line.")
        lines = [line.split() for line in decode_text(prefix[: data_line.start()]).split("\n")]
        header = {words[0].upper(): words[1:] for words in lines if words}
        if "POINTS" in header:
            point_count = int(header["POINTS"][0])
        else:
            point_count = int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        require(point_count > 0, NO_POINTS_MESSAGE)
        check_count(point_count)
        file.seek(data_line.end())
        body = file.read()

    encoding = data_line[1].decode()
    is_compressed = encoding == "binary_compressed"
    names = header.get("FIELDS") or header.get("COLUMNS", [])
    counts = [int(word) for word in header.get("COUNT", ["1"] * len(names))]
    require(
        0 < len(names) == len(counts),
        f"The PCD header has {len(names)} FIELDS entries, but {len(counts)} COUNT entries.",
    )
    if encoding == "ascii":
        body, dtypes = parse_numbers(decode_text(body)).tobytes(), ["f8"] * len(names)
    else:
        types = zip(header["TYPE"], header["SIZE"], strict=True)
        dtypes = [f"<{kind.lower()}{size}" for kind, size in types]
    fields = list(zip(names, dtypes, counts, strict=True))
    padded_size = point_count * sum(np.dtype(dtype).itemsize * count for _, dtype, count in fields)
    stored_size = int.from_bytes(body[4:8], "little") if is_compressed else len(body)
    # PCL stores the padding fields `_` only in binary files, but other writers always do.
    if encoding != "binary" and stored_size != padded_size:
        fields = [field for field in fields if field[0] != "_"]
    row_dtype = np.dtype([("", dtype, (count,)) for _, dtype, count in fields])
    size = point_count * row_dtype.itemsize
    if is_compressed:  # column-major order
        check_bytes(size)
        body_dtype = np.dtype([("", dtype, (point_count, count)) for _, dtype, count in fields])
        records = np.frombuffer(_decompress_body(body, size), body_dtype)[0]
    else:
        if encoding == "binary":
            check_not_truncated(len(body) >= size, f"it has {len(body):,} of {size:,} data bytes")
            body = _remove_page_padding(body, size)
        check_count(point_count, len(body) // row_dtype.itemsize)
        records = np.frombuffer(body, row_dtype, point_count)
    columns = {}
    for index, (name, _, count) in enumerate(fields):
        if count == 1:
            columns[name] = records[f"f{index}"][:, 0]
    return Shape.from_columns(columns)

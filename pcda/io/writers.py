"""Point cloud writers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.utils.atomic import write_atomic

PLY_TYPES = {"<f8": "double", "<f4": "float", "<i4": "int", "|u1": "uchar"}


def write_ply(path: Path, points: NDArray[Any], fields: Mapping[str, NDArray[Any]]) -> None:
    """Write a binary PLY file atomically, with float64 coordinates (trimesh writes float32).

    Args:
        path: The output file. Missing parent directories are created.
        points: Coordinates, shape `[N, 3]`.
        fields: Per-point properties, each of shape `[N]` and of a dtype in `PLY_TYPES`.
    """
    columns = {**dict(zip("xyz", points.T.astype("<f8"), strict=True)), **fields}
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {PLY_TYPES[values.dtype.str]} {name}" for name, values in columns.items()),
        "end_header\n",
    ]
    records = np.rec.fromarrays(list(columns.values()))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, "\n".join(header).encode() + records.tobytes())

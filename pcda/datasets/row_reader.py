"""Fast random access to the rows of a cache array."""

import os
import sys
import weakref
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray


class HDF5RowReader:
    """Reads rows of a contiguous HDF5 dataset by file offset, ten times faster than h5py does.

    Args:
        path: The HDF5 file.
        array: A dataset in that file, shape `[rows, points, ...]`.
    """

    def __init__(self, path: Path, array: h5py.Dataset) -> None:
        self.offset, self.shape, self.dtype = array.id.get_offset(), array.shape[1:], array.dtype
        self.file = path.open("rb", buffering=0)  # It stays valid if another run replaces the file.
        weakref.finalize(self, self.file.close)

    def read_rows(self, rows: NDArray[np.int64], point_count: int) -> NDArray[Any]:
        """Return the first points of each row, shape `[len(rows), point_count, ...]`."""
        if point_count > self.shape[0]:
            raise ValueError(
                f"point_count is {point_count}, but {self.shape[0]} points are cached."
            )
        values = np.empty((len(rows), point_count, *self.shape[1:]), self.dtype)
        stride = int(np.prod(self.shape)) * self.dtype.itemsize
        for value, row in zip(values, rows.tolist(), strict=True):
            self._read_bytes(value.data, self.offset + row * stride)
        return values

    def _read_bytes(self, buffer: memoryview, offset: int) -> None:
        if sys.platform == "linux":  # Forked workers share the file position, so it is not used.
            os.preadv(self.file.fileno(), [buffer], offset)
        else:
            self.file.seek(offset)
            self.file.readinto(buffer)

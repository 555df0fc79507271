"""Domains that store many clouds per HDF5 file, as PointDA's ScanNet does."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from pcda.datasets.domain import SPLITS, Domain, SampleInfo, compute_file_fingerprint
from pcda.errors import PcdaError, require
from pcda.geometry.axes import Axis
from pcda.io.raw_cloud import RawCloud
from pcda.io.readers.arrays import check_storage_size, parse_array
from pcda.io.readers.names import Columns, parse_column_names
from pcda.io.readers.shape import check_bytes, check_count
from pcda.registry import DATASETS


@DATASETS.register_module()
class HDF5Folder(Domain):
    """A classification domain with the layout `{train,test}_*.h5`.

    Each file has the dataset `data`, shape `[M, N, 3 + F]`, and optionally `label`, shape `[M]`.

    Args:
        path: The directory.
        classes: The names that `label` indexes.
        up: The up axis of the files.
        channels: The columns to read in addition to the coordinates.
        columns: Names for the columns of `data`.
    """

    layout = "{train,test}_*.h5"

    def __init__(
        self,
        path: str,
        classes: Sequence[str],
        up: Axis = "z",
        channels: Sequence[str] = (),
        columns: Columns = None,
    ) -> None:
        self.path, self.classes, self.up = Path(path), classes, up
        self.channels, self.columns = channels, parse_column_names(columns)

    def settings(self) -> object:
        return self.columns or None

    def entries(self) -> list[SampleInfo]:
        entries = []
        for split in SPLITS:
            for file in sorted(self.path.glob(f"{split}_*.h5")):
                fingerprint, read = compute_file_fingerprint(file), partial(self._read_cloud, file)
                entries += [
                    SampleInfo(
                        f"{file.name}[{i}]", split, label, self.up, fingerprint, partial(read, i)
                    )
                    for i, label in enumerate(self._read_class_names(file))
                ]
        require(entries, f"{self.path} contains no clouds. Expected layout: {self.layout}")
        return entries

    def _read_class_names(self, file: Path) -> list[str]:
        try:
            with h5py.File(file, locking=False) as content:
                check_storage_size(content["data"])
                count = len(content["data"])
                check_count(count, item_name="clouds")
                check_bytes(content["data"].nbytes // max(count, 1))
                if "label" not in content:
                    return [""] * count
                labels = np.ravel(content["label"] if content["label"].size == count else [])
        except PcdaError as error:
            raise PcdaError(f"{file}: {str(error).rstrip('.')}.") from error
        except (OSError, KeyError, TypeError, AttributeError) as error:
            raise PcdaError(f"{file} is not an HDF5 file with a 'data' array ({error}).") from error
        require(
            len(labels) == count and np.isin(labels, range(len(self.classes))).all(),
            f"{file} must contain one label from 0 to {len(self.classes) - 1} for each cloud.",
        )
        return [self.classes[int(label)] for label in labels]

    def _read_cloud(self, file: Path, index: int) -> RawCloud:
        try:
            with h5py.File(file, locking=False) as content:
                shape = parse_array(content["data"][index], self.columns).validate()
        except OSError as error:
            raise PcdaError(f"The HDF5 file is corrupt ({error}).") from error
        return shape.to_raw_cloud(channels=self.channels)

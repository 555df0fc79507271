"""The HDF5 cache of a preprocessed domain, outside the data directory. See docs/formats.md."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from pcda.channels import ENTRIES, Channels, EntryName
from pcda.datasets.cache_writer import write_cache_arrays
from pcda.datasets.domain import Domain, SampleInfo
from pcda.datasets.pruning import prune_caches
from pcda.datasets.row_reader import HDF5RowReader
from pcda.preprocessing.normalization import PreprocessingMode
from pcda.preprocessing.pipeline import PreprocessingPipeline
from pcda.utils.atomic import atomic_path
from pcda.utils.cache_directory import get_cache_directory
from pcda.utils.logging import print_log

FORMAT_VERSION = 4  # Increment it when the arrays change, or the result of a reader does.


@dataclass(frozen=True)
class DatasetCache:
    """An open cache of M clouds with P cached points each.

    Attributes:
        entries: The sample of each row.
        points: Coordinates in farthest point sampling order, shape `[M, P, 3]`. Clouds with fewer
            points are padded by repetition.
        counts: The number of points before padding, shape `[M]`.
        sizes: The number of valid points in each file, shape `[M]`.
        extents: The bounding box size in the file's axes and unit, shape `[M, 3]`.
        radii: The radius that was scaled to 1, in the file's unit, shape `[M]`.
        units: The length unit that each file declares, in meters or NaN, shape `[M]`.
        digests: A hash of each cloud's points and fields, shape `[M]`.
        channels: Channel values of shape `[M, P, C]`, by their key in `Clouds`.
        parts: Part numbers, shape `[M, P]`, or None for classification.
        part_numbers: The distinct part numbers of each cloud.
        temporary_directory: The directory that `close` deletes, if the cache is temporary.
    """

    entries: list[SampleInfo]
    points: HDF5RowReader
    counts: NDArray[np.int32]
    sizes: NDArray[np.int32]
    extents: NDArray[np.float64]
    radii: NDArray[np.float64]
    units: NDArray[np.float64]
    digests: NDArray[np.uint64]
    channels: dict[EntryName, HDF5RowReader]
    parts: HDF5RowReader | None
    part_numbers: list[NDArray[np.int32]]
    temporary_directory: str | None = None

    def close(self) -> None:
        """Close the file, for all views of this cache. No rows can be read afterwards."""
        for reader in self.points, self.parts, *self.channels.values():
            if reader is not None:
                reader.file.close()
        if self.temporary_directory:
            shutil.rmtree(self.temporary_directory, ignore_errors=True)

    def convert_unit(self, meters_per_unit: float) -> "DatasetCache":
        """Express `extents` and `radii` in the unit that the user stated for the domain.

        Args:
            meters_per_unit: That unit. Files that declare no unit are assumed to have it.

        Returns:
            A view of the same cache file.
        """
        scales = np.nan_to_num(self.units / meters_per_unit, nan=1.0)
        return replace(
            self,
            extents=self.extents * scales[:, None],
            radii=self.radii * scales,
            units=np.full_like(self.units, meters_per_unit),
        )


def _hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()


def compute_fingerprint(entries: list[SampleInfo]) -> str:
    """Return a hash that changes when a sample is added, removed, renamed or modified."""
    return _hash_values([(entry.name, entry.up, entry.fingerprint) for entry in entries])


def _write_cache(
    path: Path, domain: Domain, entries: list[SampleInfo], pipeline: PreprocessingPipeline
) -> None:
    with (
        atomic_path(path) as temporary_path,
        temporary_path.open("w+b") as stream,
        h5py.File(stream, "w") as file,
    ):
        summary = write_cache_arrays(file, domain, entries, pipeline)
        file.attrs.update(format_version=FORMAT_VERSION, fingerprint=compute_fingerprint(entries))
        if domain.path.is_dir():
            file.attrs["origin"] = np.void(os.fsencode(domain.path.resolve()))
    print_log(summary)


def _is_cache_valid(path: Path, fingerprint: str) -> bool:
    try:
        with h5py.File(path, locking=False) as file:
            actual = file.attrs["format_version"], file.attrs["fingerprint"]
    except (OSError, KeyError):
        return False
    return actual == (FORMAT_VERSION, fingerprint)


def _open_cache(path: Path, entries: list[SampleInfo]) -> DatasetCache:
    with h5py.File(path, locking=False) as file:
        return DatasetCache(
            entries=entries,
            points=HDF5RowReader(path, file["points"]),
            counts=file["counts"][:],
            sizes=file["sizes"][:],
            extents=file["extents"][:],
            radii=file["radii"][:],
            units=file["units"][:],
            digests=file["digests"][:],
            channels={name: HDF5RowReader(path, file[name]) for name in ENTRIES if name in file},
            parts=HDF5RowReader(path, file["parts"]) if "parts" in file else None,
            part_numbers=list(file["part_numbers"][:]) if "parts" in file else [],
        )


def load_or_build_cache(
    domain: Domain, stored_points: int, mode: PreprocessingMode, channels: Channels | None = None
) -> DatasetCache:
    """Open a domain's cache, after building it if it is missing, corrupt or stale.

    Args:
        domain: The domain. An in-memory domain gets a temporary cache.
        stored_points: The number of points to cache per cloud.
        mode: The config's `data.preparation`.
        channels: The channels to compute. The default is the domain's fields.

    Returns:
        The open cache.
    """
    entries, channels = domain.entries(), channels or Channels(domain.channels)
    pipeline = PreprocessingPipeline(stored_points, mode, channels, use_workers=True)
    if domain.in_memory:
        # On POSIX, the open file outlives its directory. On Windows, both remain until `close`.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
            path = Path(temporary_directory, "cache.h5")
            _write_cache(path, domain, entries, pipeline)
            return replace(_open_cache(path, entries), temporary_directory=temporary_directory)
    cache_directory = get_cache_directory()
    up_axes = sorted({entry.up for entry in entries})
    read_options = domain.has_parts, channels.configs, domain.settings(), up_axes
    cache_key = _hash_values(str(domain.path.resolve()), read_options, stored_points, mode)
    path = cache_directory / f"{cache_key[:24]}.h5"
    with FileLock(path.with_suffix(".lock")):
        if not _is_cache_valid(path, compute_fingerprint(entries)):
            prune_caches(cache_directory, FORMAT_VERSION)
            _write_cache(path, domain, entries, pipeline)
        with suppress(PermissionError):  # The file may belong to another user.
            os.utime(path)  # Pruning reads this as the time of last use.
        return _open_cache(path, entries)

"""Preprocesses a domain into the arrays of a cache file."""

import hashlib
from typing import Any

import h5py
import numpy as np
from tqdm import tqdm

from pcda.datasets.domain import Domain, SampleInfo
from pcda.errors import PcdaError, format_truncated_list
from pcda.preprocessing.pipeline import PreprocessedCloud, PreprocessingPipeline

CLOUDS_PER_CHUNK = 128  # The number of clouds that are sampled and written together.


class UnusableFilesError(PcdaError):
    """Lists every file of a domain that cannot be preprocessed."""


def write_cache_arrays(
    file: h5py.File, domain: Domain, entries: list[SampleInfo], pipeline: PreprocessingPipeline
) -> str:
    """Preprocess every entry, and write one row of each array for it.

    Args:
        file: An empty HDF5 file.
        domain: The domain that listed `entries`.
        entries: The samples to preprocess.
        pipeline: The preprocessing pipeline.

    Returns:
        A summary for the log.

    Raises:
        UnusableFilesError: If any entry is invalid. All entries are checked first.
    """
    size, row_dtypes = len(entries), _get_row_dtypes(domain, pipeline)
    for name, dtype in row_dtypes.items():
        file.create_dataset(name, (size, *dtype.shape), dtype.base)
    file["names"] = [entry.name for entry in entries]
    errors, invalid_count, outlier_count = [], 0, 0
    description = f"Preprocessing {domain.path.name}"
    with tqdm(None, description, size, leave=False, unit="cloud", disable=None) as progress_bar:
        for start in range(0, size, CLOUDS_PER_CHUNK):
            chunk, clouds = slice(start, start + CLOUDS_PER_CHUNK), []
            for entry in entries[chunk]:
                try:
                    clouds.append(pipeline.normalize_cloud(entry.read(), entry.up))
                except PcdaError as error:
                    errors.append(f"{domain.path / entry.name}: {error}")
                progress_bar.update()
            if errors:
                continue  # The remaining entries are only checked.
            invalid_count += sum(cloud.statistics.invalid_count for cloud in clouds)
            outlier_count += sum(cloud.statistics.outlier_count for cloud in clouds)
            rows = [_build_row(sample) for sample in pipeline.sample_clouds(clouds)]
            for name in row_dtypes:
                file[name][chunk] = np.array([row[name] for row in rows])
    if errors:
        raise UnusableFilesError(
            f"{len(errors)} of {size} clouds cannot be used:{format_truncated_list(errors, size)}"
        )
    if domain.has_parts:
        part_numbers = file.create_dataset("part_numbers", (size,), h5py.vlen_dtype("<i4"))
        for row, parts in enumerate(file["parts"]):
            part_numbers[row] = np.unique(parts[parts >= 0])
    removed_counts = {
        "rows that were NaN, infinite or zero": invalid_count,
        "outlier points": outlier_count,
    }
    removed = " and ".join(f"{count:,} {kind}" for kind, count in removed_counts.items() if count)
    return f"Prepared {size:,} clouds of {domain.path}" + (
        f", without {removed}." if removed else "."
    )


def _get_row_dtypes(domain: Domain, pipeline: PreprocessingPipeline) -> dict[str, np.dtype[Any]]:
    dtypes: dict[str, Any] = {
        "points": ("<f4", (pipeline.num_points, 3)),
        "counts": "<i4",
        "sizes": "<i4",
        "extents": ("<f8", (3,)),
        "radii": "<f8",
        "units": "<f8",
        "digests": "<u8",
    }
    for key, width in pipeline.channels.widths.items():
        dtypes[key] = ("<f4", (pipeline.num_points, width))
    if domain.has_parts:
        dtypes["parts"] = ("<i4", (pipeline.num_points,))
    return {name: np.dtype(dtype) for name, dtype in dtypes.items()}


def _build_row(sample: PreprocessedCloud) -> dict[str, Any]:
    digest = hashlib.blake2b(sample.points.tobytes() + sample.fields.tobytes(), digest_size=8)
    row: dict[str, Any] = {
        "points": sample.points,
        "parts": sample.parts,
        "counts": sample.distinct_count,
        "sizes": sample.statistics.valid_count,
        "extents": sample.statistics.extents,
        "radii": sample.frame.radius,
        "units": sample.statistics.unit or np.nan,
        "digests": np.frombuffer(digest.digest(), "<u8")[0],
    }
    row.update(sample.channels.items())
    return row

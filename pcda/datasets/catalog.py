"""Detection of a catalog: a source in which most classes have only one model."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pcda.datasets.dataset import PointCloudDataset
from pcda.datasets.folders import ClassFolder
from pcda.io.discovery import find_cloud_files
from pcda.io.readers import SUFFIXES


def _get_model_name(file_name: str) -> str:
    """Strip the format's suffix, so that `bolt.stl` and `bolt.step` count as one model."""
    suffix = PurePosixPath(file_name).suffix
    return file_name.removesuffix(suffix) if suffix.lower() in SUFFIXES else file_name


def _has_catalog_structure(samples: Iterable[tuple[str, str]]) -> bool:
    """Test (label, file name) pairs. A few classes may have variants of their model."""
    models = {(label, _get_model_name(file_name)) for label, file_name in samples}
    model_counts = Counter(label for label, _ in models)
    single_model_class_count = sum(count == 1 for count in model_counts.values())
    return (
        all(model_counts)
        and single_model_class_count > len(model_counts) / 2
        and len(models) < 2 * len(model_counts)
    )


def is_catalog(dataset: PointCloudDataset) -> bool:
    """Return whether `dataset` has class labels, and most classes have only one model."""
    entries = [dataset.cache.entries[row] for row in dataset.rows]
    samples = [(entry.label, entry.name) for entry in entries]
    return dataset.cache.parts is None and _has_catalog_structure(samples)


def is_catalog_directory(directory: Path) -> bool:
    """Return whether the training files in `directory` form a catalog, without reading them."""
    domain = ClassFolder(str(directory))
    paths = [file.relative_to(directory) for file in find_cloud_files(directory)]
    locations = {path.as_posix(): domain.parse_relative_path(path) for path in paths}
    samples = [(label, name) for name, (split, label) in locations.items() if split == "train"]
    is_flat = not any(label for label, _ in samples)  # Each file is then a separate class.
    return is_flat or _has_catalog_structure(samples)

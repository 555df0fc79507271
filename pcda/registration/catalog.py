"""A set of CAD models that scans are matched against."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pcda.errors import PcdaError, format_suggestion, require
from pcda.geometry.units import Unit
from pcda.io.discovery import decode_path, find_cloud_files
from pcda.registration.jit import Array
from pcda.registration.model import SurfaceModel
from pcda.registration.model_files import load_surface_model, validate_units
from pcda.registration.results import Match
from pcda.registration.view_index import ViewIndex
from pcda.registry import REGISTRATIONS
from pcda.utils.cache_directory import get_cache_directory


def find_model_files(directory: Path) -> dict[str, Path]:
    """Return each class's file. The class is the top-level subdirectory, or else the file stem."""
    require(directory.is_dir(), f"The model directory {directory} does not exist.")
    paths: dict[str, Path] = {}
    for path in find_cloud_files(directory):
        parts = path.relative_to(directory).parts
        label = decode_path(parts[0] if len(parts) > 1 else path.stem)
        require(
            label not in paths,
            f"The class {label!r} has two model files, {paths.get(label)} and {path}. A pose "
            "refers to one file's coordinates, so keep one file per class.",
        )
        paths[label] = path
    require(paths, f"The model directory {directory} has no mesh or point cloud file.")
    return paths


class ModelCatalog:
    """Recognizes CAD models in crops, and estimates their poses.

    Models are prepared at the first `match`, and cached on disk. The view index needs 0.16 MB of
    memory per model, and a loaded model 0.7 MB. `match` may be called from several threads, once
    `index` exists.

    Args:
        models: A directory with one file, or one subdirectory with one file, for each class; or
            a mapping from class names to files.
        model_unit: The length unit of the model files that declare none.
        scan_unit: The length unit of the scans, and therefore of the poses.
        registration: The config of a method in `REGISTRATIONS`. The default is `MultiStartICP`.
        max_loaded_models: The number of recently used models that stay in memory.

    Attributes:
        labels: The class names.
        paths: The file of each class.
        registration: The registration method.
        scan_unit: The length unit of the prepared models.
    """

    def __init__(
        self,
        models: str | Path | Mapping[str, str | Path],
        model_unit: Unit = "m",
        scan_unit: Unit = "m",
        registration: Mapping[str, Any] | None = None,
        max_loaded_models: int = 256,
    ) -> None:
        validate_units(model_unit, scan_unit)
        if not isinstance(models, Mapping):
            models = find_model_files(Path(models))
        require(models, "models must have at least one class, but is empty.")
        self.paths = {label: Path(path) for label, path in models.items()}
        self.labels, self.scan_unit = list(self.paths), scan_unit
        self.registration = REGISTRATIONS.build(dict(registration or {"type": "MultiStartICP"}))
        self._load_model = functools.lru_cache(max_loaded_models)(
            functools.partial(
                load_surface_model,
                model_unit=model_unit,
                scan_unit=scan_unit,
                cache_directory=get_cache_directory() / "surface_models",
            )
        )

    @functools.cached_property
    def index(self) -> ViewIndex:
        """The rendered views of all models, in the order of `labels`."""
        labels = tqdm(self.labels, "Preparing models", leave=False, disable=None, delay=2)
        return ViewIndex(self.get_model(label) for label in labels)

    def get_model(self, label: str) -> SurfaceModel:
        """Return the model of the class `label`, in the scan's unit."""
        if label not in self.paths:
            suggestion = format_suggestion(label, self.labels)
            raise PcdaError(f"The catalog has no class {label!r}. {suggestion}")
        return self._load_model(self.paths[label])

    def match(
        self,
        points: Array,
        candidates: Sequence[str] | None = None,
        viewpoint: Array | None = None,
        trust_candidate: bool = False,
    ) -> Match:
        """Find the class whose model fits a crop best.

        Args:
            points: The crop in any frame, shape `[N, 3]`.
            candidates: Classes to verify first, such as a network's likeliest, in that order. The
                other classes are searched unless one of these fits almost perfectly. Where classes
                fit equally well, the earliest candidate wins. Names that the catalog lacks are
                ignored, so a class whose file was removed is never returned.
            viewpoint: The sensor's position in the crop's frame, shape `[3]`, if it is known.
            trust_candidate: Whether a confident fit of the first candidate suffices to skip the
                other classes.
        """
        require(
            not isinstance(candidates, str),
            f"candidates must be a sequence of class names, not the string {candidates!r}.",
        )
        return self.registration.match(
            self.index,
            lambda model_index: self.get_model(self.labels[model_index]),
            self.labels,
            points,
            () if candidates is None else candidates,
            viewpoint,
            trust_candidate,
        )

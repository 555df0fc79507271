"""Reads models from CAD files, and caches their precomputation on disk."""

import contextlib
import hashlib
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from pcda.errors import PcdaError, require
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.readers import read_shape
from pcda.registration.model import SurfaceModel, build_surface_model

CACHE_VERSION = 1  # Increment it whenever the result of `build_surface_model` changes.


def validate_units(model_unit: Unit, scan_unit: Unit) -> None:
    """Raise `PcdaError` unless both arguments name a length unit."""
    for name, unit in (("model_unit", model_unit), ("scan_unit", scan_unit)):
        require(
            unit in METERS_PER_UNIT,
            f"{name} must be one of {', '.join(METERS_PER_UNIT)}, not {unit!r}.",
        )


def _compute_cache_key(path: Path, *units: Unit) -> str:
    digest = hashlib.sha256(f"{CACHE_VERSION} {units} {path.suffix.lower()}".encode())
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]


def _read_cache_file(path: Path) -> SurfaceModel | None:
    """Return the cached model, or `None` if the file is missing or corrupt."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            values = {name: a.item() if a.ndim == 0 else a for name, a in arrays.items()}
        return SurfaceModel(**values)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        return None


def _write_cache_file(path: Path, model: SurfaceModel) -> None:
    """Write atomically, from any number of processes. A failure only costs a recomputation."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            temporary_path = Path(directory) / path.name
            np.savez(temporary_path, **vars(model))
            temporary_path.replace(path)


def load_surface_model(
    path: str | Path,
    model_unit: Unit = "m",
    scan_unit: Unit = "m",
    cache_directory: Path | None = None,
) -> SurfaceModel:
    """Read a mesh or a dense cloud, and prepare it for registration.

    Args:
        path: A file in any format that pcda reads.
        model_unit: The file's length unit, unless it declares one, as a STEP file does.
        scan_unit: The length unit of the scans, to which the model is converted.
        cache_directory: The directory that caches the result by the file's content, in about
            0.7 MB per model. `None` disables the cache.
    """
    validate_units(model_unit, scan_unit)
    path = Path(path)
    try:
        cache_path = None
        if cache_directory is not None:
            cache_path = cache_directory / f"{_compute_cache_key(path, model_unit, scan_unit)}.npz"
            if model := _read_cache_file(cache_path):
                return model
        shape = read_shape(path)
        scale = (shape.unit or METERS_PER_UNIT[model_unit]) / METERS_PER_UNIT[scan_unit]
        model = build_surface_model(shape.points, shape.faces, scale)
    except (PcdaError, OSError) as error:
        raise PcdaError(f"Cannot load the model {path}: {error}") from error
    if cache_path is not None:
        _write_cache_file(cache_path, model)
    return model

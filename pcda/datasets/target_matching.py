"""Registration of a catalog's CAD models to the crops of an unlabeled dataset."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.datasets.dataset import PointCloudDataset
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.registration import Decision, Match, ModelCatalog
from pcda.registration.sensor import measure_sensor_errors

MAX_THREADS = 4  # About a third of a match holds the GIL.
MAX_MEASURED_CROPS = 200


class TargetMatches(NamedTuple):
    """The result of `match_target` for T clouds.

    Attributes:
        catalog: The models, with calibrated thresholds.
        labels: The class index of a confident fit, `OOD_LABEL` if no model fits, and otherwise
            `UNLABELLED`, shape `[T]`.
        crop_count: The number of clouds that were fitted.
        registration: The config of the registration method, with calibrated thresholds.
        measurements: The results of `measure_sensor_errors` for M confident fits, each as `[M]`.
    """

    catalog: ModelCatalog
    labels: NDArray[np.int64]
    crop_count: int
    registration: dict[str, Any]
    measurements: dict[str, torch.Tensor]


def read_crop(dataset: PointCloudDataset, index: int) -> NDArray[np.float64]:
    """Read all points `[N, 3]` of a cloud from its file, in the file's frame and `dataset.unit`."""
    assert dataset.unit is not None
    raw = dataset.cache.entries[dataset.rows[index]].read()
    return np.asarray(raw.points, np.float64) * ((raw.unit or dataset.unit) / dataset.unit)


def match_target(
    paths: Mapping[str, Path],
    class_indices: Sequence[int],
    target: PointCloudDataset,
    units: tuple[Unit, Unit],
    registration: Mapping[str, Any],
    max_crops: int,
) -> TargetMatches:
    """Fit the models to a sample of `target`, and calibrate the thresholds on those fits.

    Args:
        paths: The model files by name. A class may have several.
        class_indices: The class of each file.
        target: The unlabeled crops.
        units: The length units of the models and of the crops.
        registration: The config of a method in `REGISTRATIONS`.
        max_crops: The maximum number of crops to fit.
    """
    assert target.unit == METERS_PER_UNIT[units[1]]
    catalog = ModelCatalog(paths, *units, registration)
    catalog.index  # noqa: B018  (It must exist before the threads start.)
    indices = np.random.default_rng(0).permutation(len(target))[:max_crops].tolist()

    def match_crop(position: int) -> tuple[Match, dict[str, float] | None]:
        points = read_crop(target, indices[position])
        match, errors = catalog.match(points), None
        if position < MAX_MEASURED_CROPS and match.decision is Decision.CONFIDENT:
            assert match.label is not None and match.fit is not None
            errors = measure_sensor_errors(catalog.get_model(match.label), points, match.fit)
        return replace(match, fit=None), errors  # A fit has arrays of the crop's size.

    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREADS)) as executor:
        pending = executor.map(match_crop, range(len(indices)))
        results = list(tqdm(pending, "Fitting models", len(indices), leave=False, disable=None))
    best_fitness = [max(match.class_fitness.values(), default=0.0) for match, _ in results]
    thresholds = catalog.registration.calibrate_thresholds(np.array(best_fitness))

    labels = np.full(len(target), UNLABELLED)
    measured = []
    for index, (match, errors) in zip(indices, results, strict=True):
        label, decision = catalog.registration.select_class(match.class_fitness)
        if decision is Decision.NO_FIT:
            labels[index] = OOD_LABEL
        elif decision is Decision.CONFIDENT:
            labels[index] = class_indices[catalog.labels.index(label)]
            measured += [errors] if errors else []
    names = measured[0] if measured else ()
    measurements = {name: torch.tensor([errors[name] for errors in measured]) for name in names}
    config = {**registration, **thresholds}
    return TargetMatches(catalog, labels, len(indices), config, measurements)

"""Display of the best-fitting CAD model over a crop, for `pcda show --models`."""

from pathlib import Path

import numpy as np

from pcda.apis.inspection import display_points
from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.readers import Columns, read_shape
from pcda.registration import Decision, ModelCatalog
from pcda.utils.logging import print_log
from pcda.visualization.poses import COLOR_LEGEND, build_pose_overlay


def show_posed_model(
    file: Path,
    models: Path,
    units: tuple[Unit, Unit],
    up: Axis,
    output_path: Path | None,
    overwrite: bool = False,
    columns: Columns = None,
) -> None:
    """Fit CAD models to a crop, and display the best one over it.

    Args:
        file: The crop.
        models: A CAD file, or a directory with one for each class.
        units: The length units of the models and of the crop, unless a file declares one.
        up: The up axis of the crop.
        output_path: The image path, as for `show_file`.
        overwrite: Whether to replace an existing image without a backup.
        columns: The column names of a text file or array.
    """
    catalog = ModelCatalog({models.stem: models} if models.is_file() else models, *units)
    try:
        raw = read_shape(file, columns).to_raw_cloud()
    except PcdaError as error:
        raise PcdaError(f"{file}: {error}") from error
    meters_per_unit = METERS_PER_UNIT[units[1]]
    points = np.asarray(raw.points, np.float64) * ((raw.unit or meters_per_unit) / meters_per_unit)
    match = catalog.match(points)
    require(
        match.fit,
        f"No model in {models} has the size of {file}, or it has too few points. Check "
        f"--model-unit ({units[0]}) and --unit ({units[1]}).",
    )
    assert match.label is not None and match.fit is not None
    finding = "No model fits. The closest" if match.decision is Decision.NO_FIT else "The best fit"
    print_log(f"{finding} is {match.label}, with a fitness of {match.fitness:.2f}. {COLOR_LEGEND}")
    overlay = build_pose_overlay(catalog.get_model(match.label), points, match.fit)
    display_points(overlay.points @ TO_Z_UP[up], overlay.colors, file, output_path, overwrite)

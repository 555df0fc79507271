"""Plot a trained model's reconstructions and part predictions on target point clouds."""

from pathlib import Path

import numpy as np
import torch
from mmengine import Config

from pcda.apis.loading import restore_run
from pcda.checkpoint.saved_run import SavedRun
from pcda.clouds import Clouds, take_first_points, to_device, with_points
from pcda.datasets.splits import select_scored_split
from pcda.errors import require
from pcda.models import AdaptationModel
from pcda.utils.devices import get_default_device
from pcda.utils.logging import print_log
from pcda.visualization.colors import get_mask_colors, get_part_colors
from pcda.visualization.point_grid import Panel, plot_point_grid, save_figure

MAX_CLOUD_COUNT = 32


@torch.no_grad()
def draw_predictions(
    cfg: Config,
    checkpoint: str | Path,
    output_path: str | Path,
    count: int = 5,
    overwrite: bool = False,
) -> None:
    """Write an image with one column for each of `count` random target point clouds.

    Each reconstruction objective adds rows of original, deformed and reconstructed clouds, with
    the deformed region in red. A segmentation model adds rows of true and predicted parts.

    Args:
        cfg: The config that the checkpoint was trained with.
        checkpoint: The checkpoint path.
        output_path: The image path.
        count: The number of point clouds.
        overwrite: Whether to replace an existing image without a backup.
    """
    require(
        0 < count <= MAX_CLOUD_COUNT, f"--count must be from 1 to {MAX_CLOUD_COUNT}, got {count}."
    )
    run = SavedRun.read(checkpoint)
    model, scenario = restore_run(cfg, run, with_objectives=True)
    target = scenario.load_dataset("target", run.classes)
    dataset = next(iter(select_scored_split(target, scenario.score_on).values()), target)
    torch.manual_seed(cfg.randomness.seed or 0)
    clouds = dataset.read_batch(torch.randperm(len(dataset))[:count], model.num_points)
    clouds = to_device(clouds, get_default_device())

    rows = _build_reconstruction_rows(model, clouds)
    if model.is_segmentation:
        if len(dataset.select_labeled()):
            rows["true parts"] = _build_part_panels(clouds["points"], clouds["labels"])
        predictions = model.predict(clouds).probabilities.argmax(2)
        rows["predicted parts"] = _build_part_panels(clouds["points"], predictions)
    require(
        rows,
        f"{checkpoint} has neither a reconstruction objective nor a segmentation head to plot.",
    )
    figure = plot_point_grid(rows, run.classes if model.is_segmentation else (), panel_inches=2.6)
    save_figure(figure, Path(output_path), overwrite)
    print_log(f"Wrote {output_path}")


def _build_reconstruction_rows(model: AdaptationModel, clouds: Clouds) -> dict[str, list[Panel]]:
    original = clouds["points"][:, : model.num_points].contiguous()
    inputs = with_points(take_first_points(clouds, model.num_points), original)
    rows = {}
    for name, objective in model.objectives.items():
        if reconstruction := objective.repair(model, inputs):
            colors = get_mask_colors(reconstruction.region.cpu().numpy())
            reconstructed = reconstruction.rebuilt.where(reconstruction.region[..., None], original)
            rows[f"{name}: original"] = _build_panels(original, colors)
            rows[f"{name}: deformed"] = _build_panels(reconstruction.deformed, colors)
            rows[f"{name}: reconstructed"] = _build_panels(reconstructed, colors)
    return rows


def _build_part_panels(points: torch.Tensor, labels: torch.Tensor) -> list[Panel]:
    return _build_panels(points, get_part_colors(labels.cpu().numpy()))


def _build_panels(points: torch.Tensor, colors: np.ndarray) -> list[Panel]:
    """Return one panel per cloud. Both arguments have shape `[B, N, 3]`."""
    return [Panel(*pair) for pair in zip(points.cpu().numpy(), colors, strict=True)]

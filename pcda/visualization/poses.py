"""Panels that show a posed CAD model over its crop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.datasets import PointCloudDataset
from pcda.datasets.target_matching import TargetMatches, read_crop
from pcda.registration import Fit, SurfaceModel
from pcda.registration.poses import build_view_rotations, transform_points
from pcda.visualization.page import Section
from pcda.visualization.point_grid import VIEW_MATRIX, Panel, plot_point_grid

MODEL_COLOR, INLIER_COLOR, OUTLIER_COLOR = (0.75, 0.75, 0.75), (0.0, 0.45, 0.7), (0.9, 0.4, 0.0)
COLOR_LEGEND = "The model is gray. Points on its surface are blue, and other points are orange."
MAX_CROP_POINTS, MODEL_POINTS = 2048, 1024
VIEW_RADIUS = 1.3  # in model radii; points outside are not shown
GALLERY_SIZE = 5


def build_pose_overlay(model: SurfaceModel, points: NDArray[Any], fit: Fit) -> Panel:
    """Combine a posed model with its crop.

    Args:
        model: The model.
        points: The crop, shape `[N, 3]`.
        fit: The model's fit to `points`.

    Returns:
        The colored points of both in the unit ball, with the crop's axes.
    """
    center = transform_points(fit.pose, model.center)
    surface = model.surfels[:MODEL_POINTS, :3] @ fit.pose[:3, :3].T
    radius = VIEW_RADIUS * model.radius
    indices = np.flatnonzero(np.linalg.norm(points - center, axis=1) <= radius)
    indices = np.random.default_rng(0).permutation(indices)[:MAX_CROP_POINTS]
    crop_colors = np.where(fit.inliers[indices, None], INLIER_COLOR, OUTLIER_COLOR)
    return Panel(
        np.concatenate([surface, points[indices] - center]) / radius,
        np.concatenate([np.tile(MODEL_COLOR, (len(surface), 1)), crop_colors]),
    )


def build_pose_section(matches: TargetMatches, target: PointCloudDataset) -> Section:
    """Show the fits of a random sample of the crops that have a class as their pseudo label."""
    indices = np.random.default_rng(0).permutation(np.flatnonzero(matches.labels >= 0))
    front_panels, side_panels, rows = [], [], []
    for index in indices[:GALLERY_SIZE].tolist():
        points = read_crop(target, index)
        match = matches.catalog.match(points)
        assert match.label is not None and match.fit is not None
        model = matches.catalog.get_model(match.label)
        overlay = build_pose_overlay(model, points, match.fit)
        backward = match.fit.viewpoint - transform_points(match.fit.pose, model.center)
        view_points = overlay.points @ build_view_rotations(backward / np.linalg.norm(backward)).T
        title = f"{match.label}, {match.fitness:.2f}"
        front_panels.append(Panel(view_points @ VIEW_MATRIX, overlay.colors, title))
        side_panels.append(Panel(np.roll(view_points, 1, 1) @ VIEW_MATRIX, overlay.colors))
        file_name = target.cache.entries[target.rows[index]].name
        rows.append({"file": file_name, "model": match.label, "fitness": f"{match.fitness:.2f}"})
    text = (
        f"The CAD models fit {np.sum(matches.labels >= 0):,} of {matches.crop_count:,} target "
        f"crops well. These are random examples, with their fitness from 0 to 1. {COLOR_LEGEND}"
    )
    figure = plot_point_grid({"from the sensor": front_panels, "from the side": side_panels})
    return Section("Posed models", text, figure, rows)

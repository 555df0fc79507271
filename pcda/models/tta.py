"""Test-time augmentation (TTA): predictions averaged over rotations about the up axis."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcda import ops
from pcda.clouds import Clouds, concat_clouds, take_first_points, take_points
from pcda.geometry.rotations import rotate
from pcda.models.prediction import Prediction
from pcda.transforms.geometry import moved

Predictor = Callable[[Clouds], Prediction]


def predict_with_rotations(
    predictors: Sequence[Predictor],
    clouds: Clouds,
    num_points: int,
    rotation_count: int,
    per_point: bool,
) -> list[Prediction]:
    """Average each predictor over evenly spaced yaw angles, which form one batch.

    For segmentation of clouds with more than `num_points`, each rotation uses a different farthest
    point sample, and its probabilities are interpolated to all points.

    Args:
        predictors: Functions that predict on a batch. They share the rotated inputs.
        clouds: A batch with `points` `[B, N, 3]` in farthest point order.
        num_points: The number of points that a predictor receives from each cloud.
        rotation_count: The number of yaw angles.
        per_point: Whether the predictors segment.

    Returns:
        For each predictor, features `[B, D]` and probabilities `[B, classes]`, or
        `[B, N, classes]` if `per_point`.
    """
    points = clouds["points"]
    interpolates = per_point and points.shape[1] > num_points
    start_indices = range(rotation_count) if interpolates else [0] * rotation_count
    views = concat_clouds([_sample_points(clouds, num_points, start) for start in start_indices])
    sampled_points = views["points"]
    if rotation_count > 1:
        steps = torch.arange(rotation_count, device=points.device, dtype=points.dtype)
        angles = (steps * (2 * math.pi / rotation_count))[:, None].expand(-1, points.shape[0])
        views = moved(views, rotate(sampled_points, 2, angles.flatten()))
    predictions = [predictor(views) for predictor in predictors]
    probabilities = [prediction.probabilities for prediction in predictions]
    if interpolates:
        class_count = probabilities[0].shape[2]
        query_points = points.repeat(rotation_count, 1, 1)
        interpolated = ops.interpolate(torch.cat(probabilities, 2), sampled_points, query_points)
        probabilities = list(interpolated.split(class_count, 2))

    def average_rotations(values: Tensor) -> Tensor:
        return values.unflatten(0, (rotation_count, -1)).mean(0)

    return [
        Prediction(average_rotations(prediction.features), average_rotations(values))
        for prediction, values in zip(predictions, probabilities, strict=True)
    ]


def _sample_points(clouds: Clouds, count: int, start_index: int) -> Clouds:
    """Return the farthest point sample that starts from the point at `start_index`."""
    if not start_index:
        return take_first_points(clouds, count)
    points = clouds["points"]
    starts = torch.full_like(points[:, 0, 0], start_index % points.shape[1], dtype=torch.int64)
    return take_points(clouds, ops.farthest_point_sample(points, count, starts))

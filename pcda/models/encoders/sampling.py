"""The downsampling step of PointNeXt and PointTransformer."""

import torch
from torch import Tensor

from pcda import ops
from pcda.ops.products import is_exporting


def _allocate_indices(points: Tensor, steps: Tensor) -> Tensor:
    return steps.new_empty(points.shape[0], steps.shape[0])


# Tracing would unroll the sampling loop. This operator has only an output shape, and the exporter
# translates it to the ONNX loop in `center_sampling.py`.
torch.library.define("pcda::sample_center_indices", "(Tensor points, Tensor steps) -> Tensor")
torch.library.impl("pcda::sample_center_indices", "meta", _allocate_indices)


def sample_center_indices(points: Tensor, count: int) -> Tensor:
    """Apply farthest point sampling from each cloud's first point, in a form that exports to ONNX.

    Args:
        points: Coordinates in any order, shape `[B, N, 3]`.
        count: The number of points to sample, at most `N`.

    Returns:
        Indices into `points`, shape `[B, count]`.
    """
    if is_exporting():
        return torch.ops.pcda.sample_center_indices(points, torch.arange(count))
    start = torch.zeros(points.shape[0], dtype=torch.int64, device=points.device)
    return ops.farthest_point_sample(points.detach(), count, start)

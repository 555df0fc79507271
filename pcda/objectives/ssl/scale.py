"""GLRV's global task: scaling-up-down prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcda.batch import Batch
from pcda.errors import require
from pcda.models import GlobalHead, Network
from pcda.objectives.base import Losses, Objective
from pcda.registry import OBJECTIVES
from pcda.transforms.geometry import moved


def sample_axis_mask(points: Tensor) -> Tensor:
    """Return a one-hot mask `[B, 3]` of a random axis for each cloud of `points` `[B, N, 3]`."""
    axis = torch.randint(3, (len(points), 1), device=points.device)
    return axis == torch.arange(3, device=points.device)


@OBJECTIVES.register_module()
class ScalePrediction(Objective):
    """Scale one axis of each target cloud, and regress the scale factors (GLRV, Equation 1).

    `loss = mean_i ||predicted[i] - scales[i]||^2`, for scales `[B, 3]`. The scaled cloud is not
    renormalized.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        low: The minimum scale factor.
        high: The maximum scale factor.
        widths: The hidden widths of the head.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        low: float = 0.5,
        high: float = 1.5,
        widths: Sequence[int] = (512, 256),
    ) -> None:
        super().__init__(weight)
        require(
            0 < low < high, f"ScalePrediction needs 0 < low < high, but low={low} and high={high}."
        )
        self.low, self.high = low, high
        self.regressor = GlobalHead(network.encoder, 3, widths, dropout=0)

    def forward(self, network: Network, batch: Batch) -> Losses:
        clouds, points = batch.target, batch.target_points
        factor = points.new_empty(len(points), 1).uniform_(self.low, self.high)
        scales = torch.where(sample_axis_mask(points), factor, 1)
        predicted = self.regressor(network.encode(moved(clouds, points * scales[:, None])))
        return {"loss": (predicted - scales).square().sum(1).mean()}

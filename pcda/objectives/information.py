"""SHOT's information maximization on the target."""

from torch import Tensor

from pcda.batch import Batch
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.base import Losses, Objective
from pcda.registry import OBJECTIVES

EPSILON = 1e-5  # It keeps the logarithm of a probability finite.


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + EPSILON).log()).sum(-1)


@OBJECTIVES.register_module()
class InformationMaximization(Objective):
    """Makes the target's predictions individually certain and globally diverse (SHOT's IM loss).

    `entropy = mean_i H(p[i])` and `diversity = -H(mean_i p[i])`, for probabilities `p` of shape
    `[B, K]`. Both are summed over the classifiers.

    Args:
        network: The network to train. It must be a classifier.
        weight: The loss weight.
        diversity: The factor of the diversity term, which assumes equally frequent classes.
    """

    def __init__(self, network: Network, weight: float = 1.0, diversity: float = 1.0) -> None:
        super().__init__(weight)
        require(
            not network.is_segmentation,
            "InformationMaximization supports classification, not segmentation.",
        )
        self.diversity = diversity

    def forward(self, network: Network, batch: Batch) -> Losses:
        probabilities = network.scores(network.encode(batch.target)).softmax(-1)
        return {
            "entropy": _compute_entropy(probabilities).mean(1).sum(),
            "diversity": -self.diversity * _compute_entropy(probabilities.mean(1)).sum(),
        }

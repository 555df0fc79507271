"""GAST's self-paced selection of pseudo labels."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pcda.clouds import UNLABELLED
from pcda.errors import require
from pcda.labellers.base import Labeller
from pcda.models import Network, Prediction
from pcda.registry import LABELLERS


@LABELLERS.register_module()
class SelfPaced(Labeller):
    """Selects predictions whose confidence exceeds a threshold that increases in each round.

    Args:
        network: The network that is trained.
        threshold: The confidence threshold of the first round.
        rise: The increment of the threshold per round.
    """

    def __init__(self, network: Network, threshold: float = 0.8, rise: float = 0.005) -> None:
        require(0 <= threshold < 1, f"SelfPaced: threshold must be in [0, 1), not {threshold}.")
        self.threshold, self.increment = threshold, rise

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        confidence, labels = torch.cat([output.probabilities for output in target]).max(1)
        return labels.where(confidence > self.threshold + self.increment * renewal, UNLABELLED)

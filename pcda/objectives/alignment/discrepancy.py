"""Maximum classifier discrepancy (Saito et al., 2018)."""

from pcda.batch import Batch
from pcda.clouds import UNLABELLED
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.alignment.reversal import reverse_gradient
from pcda.objectives.base import Losses, Objective
from pcda.registry import OBJECTIVES


@OBJECTIVES.register_module()
class ClassifierDiscrepancy(Objective):
    """The discrepancy of two classifiers on the target (L_adv in GLRV, Equation 4).

    `loss = mean |p1 - p2|`, for probabilities `[B, K]`, over clouds without a pseudo label. One
    phase maximizes it with respect to the heads, and the next minimizes it with respect to the
    encoder.

    Args:
        network: The network to train.
        weight: The loss weight.
        reverse: Whether the encoder's gradient is reversed, so that a single phase that subtracts
            the loss performs both updates.
    """

    def __init__(self, network: Network, weight: float = 1.0, reverse: bool = False) -> None:
        super().__init__(weight)
        self.reverse = reverse
        require(
            len(network.heads) == 2,
            f"ClassifierDiscrepancy compares two classifiers, not {len(network.heads)}: "
            "set model.classifiers=2.",
        )

    def applies(self, batch: Batch) -> bool:
        return batch.unselected > 0

    def forward(self, network: Network, batch: Batch) -> Losses:
        features = network.encode(batch.target)
        features = reverse_gradient(features) if self.reverse else features
        first, second = network.scores(features).softmax(-1)
        per_cloud = (first - second).abs().flatten(1).mean(1)
        return {"loss": (per_cloud * (batch.pseudo_labels == UNLABELLED)).sum() / batch.unselected}

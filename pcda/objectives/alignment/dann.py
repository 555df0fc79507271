"""Domain-adversarial training (Ganin et al., 2016)."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from pcda.batch import Batch
from pcda.models import Features, GlobalHead, Network
from pcda.objectives.alignment.reversal import reverse_gradient
from pcda.objectives.base import Losses, Objective
from pcda.registry import OBJECTIVES


@OBJECTIVES.register_module()
class DomainAdversary(Objective):
    """Binary cross-entropy of a domain classifier on global features `[2B, D]`.

    The encoder receives the gradient multiplied by `-(2 / (1 + exp(-10 * progress)) - 1)`.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        widths: The hidden widths of the domain classifier.
    """

    def __init__(
        self, network: Network, weight: float = 1.0, widths: Sequence[int] = (512, 256)
    ) -> None:
        super().__init__(weight)
        self.critic = GlobalHead(network.encoder, 1, widths)

    def forward(self, network: Network, batch: Batch) -> Losses:
        source, target = (
            network.encode(clouds).global_features for clouds in (batch.source, batch.target)
        )
        # In separate passes, the critic's batch normalization would remove the domain shift.
        combined = torch.cat([source, target])
        scale = torch.as_tensor(5 * batch.progress, dtype=torch.float64).tanh()
        features = reverse_gradient(Features(combined, combined[:0]), scale)
        is_target = torch.arange(len(combined), device=combined.device) >= len(source)
        logits = self.critic(features)[:, 0]
        return {
            "loss": functional.binary_cross_entropy_with_logits(logits, is_target.to(logits.dtype))
        }

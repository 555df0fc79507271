"""The learned deformation as data augmentation (Liu, Luo et al., 2021, Table 5)."""

from collections.abc import Mapping
from typing import Any

import torch

from pcda.batch import Batch
from pcda.clouds import Clouds, with_points
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.base import Losses, Objective, Reconstruction
from pcda.objectives.ssl.learnable import DestroyAndRebuild
from pcda.objectives.supervised import compute_mean_cross_entropy
from pcda.registry import OBJECTIVES, call_with_options
from pcda.transforms.base import apply_with_probability


@OBJECTIVES.register_module()
class LearnedAugmentation(Objective):
    """Cross-entropy on source clouds `[B, N, 3]` that a learned network deforms.

    The first stage trains `DestroyAndRebuild` on the source, with a separate encoder. The second
    freezes the deformation, and trains the network from its initial weights.

    Args:
        network: The network to train.
        weight: The loss weight.
        learn_for: The fraction of the schedule that the first stage takes.
        probability: The probability that a cloud is deformed in the second stage.
        task: Options of `DestroyAndRebuild`.
    """

    capturable = False  # The stage is selected on the host.

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        learn_for: float = 0.25,
        probability: float = 0.5,
        task: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(weight)
        require(0 < learn_for < 1, f"learn_for must be between 0 and 1, not {learn_for}.")
        require(0 <= probability <= 1, f"probability must be from 0 to 1, not {probability}.")
        self.learn_for, self.probability = learn_for, probability
        options = {"domains": ["source"], **(task or {}), "network": network}
        self.task = call_with_options(DestroyAndRebuild, options)
        self.twin = network.twin(with_heads=False)

    def forward(self, network: Network, batch: Batch) -> Losses:
        is_first_stage = batch.progress < self.learn_for
        self.task.train(is_first_stage)
        if is_first_stage:
            return self.task(self.twin, batch)
        with torch.no_grad():
            points = apply_with_probability(
                self.probability,
                batch.source_points,
                lambda inputs: self.task.deform_points(inputs)[0],
            )
        logits = network.scores(network.encode(with_points(batch.source, points)))
        return {"loss": compute_mean_cross_entropy(logits, batch.source_labels)}

    def repair(self, network: Network, clouds: Clouds) -> Reconstruction:
        return self.task.repair(self.twin, clouds)

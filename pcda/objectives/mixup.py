"""Point cloud mixup (PCM)."""

import torch

from pcda.batch import Batch
from pcda.clouds import join_points, take_clouds, take_first_points
from pcda.models import Network
from pcda.objectives.base import Losses, Objective
from pcda.objectives.supervised import compute_mean_cross_entropy
from pcda.registry import OBJECTIVES


def sample_split_sizes(size: int) -> tuple[int, int]:
    """Split `size` into two counts by a Beta(1, 1) fraction that is sampled on the host."""
    first = round(torch.rand(()).item() * size)
    return first, size - first


@OBJECTIVES.register_module()
class Mixup(Objective):
    """Cross-entropy on mixed pairs of source clouds, which replaces `Supervised`.

    A mixed cloud `[N, 3]` has `m` points of one cloud and `N - m` of another, and
    `loss = (m * CE(first label) + (N - m) * CE(second label)) / N`. In segmentation each point
    keeps its label.

    Args:
        network: The network to train.
        weight: The loss weight.
    """

    capturable = False  # The split sizes are sampled on the host.

    def __init__(self, network: Network, weight: float = 1.0) -> None:
        super().__init__(weight)

    def forward(self, network: Network, batch: Batch) -> Losses:
        source, labels = batch.source, batch.source_labels
        first_count, second_count = sample_split_sizes(batch.source_points.shape[1])
        partners = torch.randperm(len(labels), device=labels.device)
        mixed = join_points(
            take_first_points(source, first_count),
            take_first_points(take_clouds(source, partners), second_count),
        )
        if "size" in mixed:
            mixed["size"] = source["size"].lerp(
                source["size"][partners], second_count / (first_count + second_count)
            )
        logits = network.scores(network.encode(mixed))
        if network.is_segmentation:
            return {"loss": compute_mean_cross_entropy(logits, mixed["labels"])}
        first_loss, second_loss = (
            compute_mean_cross_entropy(logits, targets) for targets in (labels, labels[partners])
        )
        return {
            "loss": (first_count * first_loss + second_count * second_loss)
            / (first_count + second_count)
        }

"""Self-supervised tasks that classify the rotation of a cloud."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcda.batch import DomainRole
from pcda.clouds import Clouds, join_points, take_first_points
from pcda.errors import require
from pcda.geometry.rotations import rotate
from pcda.models import GlobalHead, Network
from pcda.objectives.mixup import sample_split_sizes
from pcda.objectives.ssl.base import SelfSupervisedTask
from pcda.registry import OBJECTIVES
from pcda.transforms.geometry import moved


def rotate_randomly(points: Tensor, axis: int, angle_count: int) -> tuple[Tensor, Tensor]:
    """Rotate each cloud by a random multiple of `360 / angle_count` degrees.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        axis: The axis index: 0, 1 or 2.
        angle_count: The number of possible angles.

    Returns:
        The rotated coordinates `[B, N, 3]`, and the index of each angle `[B]`.
    """
    labels = torch.randint(angle_count, (len(points),), device=points.device)
    return rotate(points, axis, labels * (2 * torch.pi / angle_count)), labels


@OBJECTIVES.register_module()
class RotationPrediction(SelfSupervisedTask):
    """Rotate each cloud, and classify the angle.

    `loss = mean CE(logits, angle index)`, for logits `[B, angles]`.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        domains: The domains whose losses are summed.
        axis: The rotation axis.
        angles: The number of equally spaced angles.
        widths: The hidden widths of the head.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        domains: Sequence[DomainRole] = ("target",),
        axis: Literal["x", "y", "z"] = "x",
        angles: int = 4,
        widths: Sequence[int] = (512, 256),
    ) -> None:
        super().__init__(weight, domains)
        require(angles > 1, f"RotationPrediction: angles must be at least 2, not {angles}.")
        self.axis, self.angles = "xyz".index(axis), angles
        self.head = GlobalHead(network.encoder, angles, widths)

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        rotated, labels = rotate_randomly(clouds["points"], self.axis, self.angles)
        features = network.encode(moved(clouds, rotated))
        return functional.cross_entropy(self.head(features), labels)


@OBJECTIVES.register_module()
class RotationMixup(SelfSupervisedTask):
    """Classify the rotations of two merged subsets of a cloud: GAST's global task.

    A subset of `m` points is rotated about x, and one of `N - m` about y, by multiples of 90
    degrees. `loss = (m * CE_x + (N - m) * CE_y) / N`, with logits `[B, 4]` from a head per axis.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        domains: The domains whose losses are summed.
        widths: The hidden widths of each head.
    """

    capturable = False  # The split sizes are sampled on the host.

    def __init__(
        self,
        network: Network,
        weight: float = 0.2,
        domains: Sequence[DomainRole] = ("source", "target"),
        widths: Sequence[int] = (512, 256),
    ) -> None:
        super().__init__(weight, domains)
        self.heads = nn.ModuleList(GlobalHead(network.encoder, 4, widths) for _ in "xy")

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        point_count, subsets, subset_labels = clouds["points"].shape[1], [], []
        counts = sample_split_sizes(point_count)
        for axis, count in enumerate(counts):
            subset = take_first_points(clouds, count)
            rotated, labels = rotate_randomly(subset["points"], axis, 4)
            subsets.append(moved(subset, rotated))
            subset_labels.append(labels)
        features = network.encode(join_points(*subsets))
        x_loss, y_loss = (
            functional.cross_entropy(head(features), labels) * (count / point_count)
            for head, labels, count in zip(self.heads, subset_labels, counts, strict=True)
        )
        return x_loss + y_loss

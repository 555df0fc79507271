"""The interface of a labeller."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pcda.clouds import Clouds
from pcda.models import Prediction


class Labeller(ABC):
    """Base class of components that propose and select pseudo labels for the target.

    The constructor receives the `network`, so that it can validate that it supports the task.
    """

    @abstractmethod
    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        """Propose pseudo labels from predictions in evaluation mode, without augmentation.

        Args:
            source: Lazily computed batches of source predictions, each with its labels `[B]`.
            target: Lazily computed batches of target predictions.
            renewal: The number of previous calls, which is the index of the round.

        Returns:
            A class index, `OOD_LABEL` or `UNLABELLED` for each cloud, shape `[target clouds]`.
        """

    def observe(self, source: Iterable[Clouds], target: Iterable[Clouds], given: Tensor) -> None:  # noqa: B027
        """Receive the input clouds before each call of `propose`. By default, do nothing.

        Args:
            source: Lazily loaded batches of source clouds.
            target: Lazily loaded batches of target clouds.
            given: The user's label or `UNLABELLED` for each target cloud, shape `[target clouds]`.
        """

    def observe_simulated_scans(self, scans: Iterable[Clouds]) -> None:  # noqa: B027
        """Receive simulated scans before each call of `propose`. By default, do nothing.

        Args:
            scans: Lazily simulated batches of source validation clouds, with equally many of each
                class. Without a simulator, they are the source clouds themselves.
        """

    def observe_ood_labels(self, is_ood: Tensor) -> None:  # noqa: B027
        """Receive the user's `unknown` labels before each call of `propose`.

        Args:
            is_ood: Whether the user labeled each cloud as `unknown`, shape `[target clouds]`.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return the state that resuming needs, as tensors and built-in Python types."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restore the result of `state_dict`."""


def select_top_fraction_per_class(labels: Tensor, ranking: Tensor, total: float) -> Tensor:
    """Select the same fraction of each class, in order of rank.

    Args:
        labels: Class indices, shape `[N]`.
        ranking: Cloud indices from best to worst, shape `[N]`.
        total: The number of clouds to select. Each class's count is rounded up.

    Returns:
        A boolean mask, shape `[N]`.
    """
    selected = torch.zeros_like(labels, dtype=torch.bool)
    for label in labels.unique():
        members = ranking[labels[ranking] == label]
        selected[members[: math.ceil(len(members) * total / len(labels))]] = True
    return selected

"""Pseudo labels from the registration of a catalog's CAD models."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.errors import require
from pcda.labellers.base import Labeller
from pcda.models import Network, Prediction
from pcda.registry import LABELLERS


@LABELLERS.register_module()
class GeometricFit(Labeller):
    """Labels each crop that one CAD model fits well, and marks those that fit none as OOD.

    The hook `MatchCatalog` registers the models once, before training. The labels do not depend on
    the network, so they are the same in every round.

    Args:
        network: The network that is trained.
        mark_unknown: Whether a crop that no model fits gets `OOD_LABEL`, rather than no label.

    Attributes:
        labels: The class index, `OOD_LABEL` or `UNLABELLED` of each target cloud, shape `[T]`.
    """

    def __init__(self, network: Network, mark_unknown: bool = True) -> None:
        require(not network.is_segmentation, "GeometricFit does not support segmentation.")
        self.mark_unknown = mark_unknown
        self.labels: Tensor | None = None

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        require(
            self.labels is not None,
            "The labeller GeometricFit needs a hook: add catalog=dict(type='MatchCatalog') to "
            "default_hooks.",
        )
        assert self.labels is not None
        if self.mark_unknown:
            return self.labels
        return torch.where(self.labels == OOD_LABEL, UNLABELLED, self.labels)

    def state_dict(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.labels = state["labels"]

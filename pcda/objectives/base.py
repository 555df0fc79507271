"""The base class of objectives."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor, nn

from pcda.batch import Batch
from pcda.clouds import Clouds
from pcda.errors import require
from pcda.labellers import Labeller
from pcda.models import Network

Losses = dict[str, Tensor]


class Reconstruction(NamedTuple):
    """The input and output of a reconstruction task.

    Attributes:
        region: The mask of the deformed points, shape `[B, N]`.
        deformed: The deformed coordinates, shape `[B, N, 3]`.
        rebuilt: The reconstructed coordinates, valid only within `region`, shape `[B, N, 3]`.
    """

    region: Tensor
    deformed: Tensor
    rebuilt: Tensor


class Objective(nn.Module):
    """Base class of modules that return named losses for a batch, and hold any extra heads.

    A custom objective runs in a CUDA graph only if its class sets `capturable = True`. Its
    `forward` must then launch the same operations in every step: it reads no tensor's value,
    samples random numbers only on the batch's device, and updates its state in place.

    If a subclass's constructor has a `network` parameter, it receives the network, to size its
    heads and check compatibility. It must not store the network, which is passed to every call.

    Args:
        weight: The factor by which the training step multiplies each loss.

    Attributes:
        labeller: The pseudo-labeler that the objective needs, if any.
        compiles: Whether `torch.compile` may compile the objective.
    """

    labeller: Labeller | None = None
    compiles = True

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        require(
            isinstance(weight, int | float),
            f"Objective.__init__ takes only a numeric weight, not a {type(weight).__name__}.",
        )
        self.weight = weight

    def applies(self, batch: Batch) -> bool:
        """Return whether `batch` has any sample for this objective."""
        return True

    def forward(self, network: Network, batch: Batch) -> Losses:
        """Compute the unweighted losses.

        Args:
            network: The network to train.
            batch: The source and target clouds of this step.

        Returns:
            Scalar losses by name. A single loss is named "loss".
        """
        raise NotImplementedError

    def repair(self, network: Network, clouds: Clouds) -> Reconstruction | None:
        """Deform and reconstruct `clouds` for `pcda draw`, or return None if unsupported."""
        return None

    def review(self, network: Network, validation: Iterable[Clouds]) -> None:
        """Update the objective after each epoch, in evaluation mode.

        Args:
            network: The network in training.
            validation: Batches of the validation split, which are loaded lazily.
        """

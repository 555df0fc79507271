"""The base class of self-supervised objectives that have a single loss."""

from collections.abc import Sequence

from torch import Tensor

from pcda.batch import Batch, DomainRole
from pcda.clouds import Clouds
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.base import Losses, Objective


class SelfSupervisedTask(Objective):
    """Sum a loss over domains, with one forward pass for each.

    Args:
        weight: The loss weight.
        domains: The domains whose losses are summed.
    """

    def __init__(self, weight: float, domains: Sequence[DomainRole]) -> None:
        super().__init__(weight)
        require(domains, f"{type(self).__name__}: domains must not be empty, but is {domains}.")
        self.domains = domains

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        """Return the scalar loss of `network` on the `clouds` of one domain."""
        raise NotImplementedError

    def forward(self, network: Network, batch: Batch) -> Losses:
        first, *rest = (self.compute_loss(network, batch.clouds(domain)) for domain in self.domains)
        return {"loss": sum(rest, first)}

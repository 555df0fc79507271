"""The local feature alignment of PointDAN (Qin et al., 2019)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from pcda.batch import Batch
from pcda.clouds import Clouds
from pcda.errors import PcdaError, require
from pcda.models import Network
from pcda.models.encoders.stacked import StackedEncoder
from pcda.objectives.base import Losses, Objective
from pcda.registry import OBJECTIVES


def compute_squared_mmd(first: Tensor, second: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Compute the biased estimate of the squared maximum mean discrepancy (MMD).

    Args:
        first: Feature vectors, shape `[M, D]`.
        second: Feature vectors, shape `[N, D]`.
        sigmas: The bandwidths of the Gaussian kernels that are summed.

    Returns:
        A scalar.
    """
    combined = torch.cat([first, second])
    # The rounding error of a matrix product would be too large for sigma = 0.01.
    squared_distances = (combined[:, None] - combined).square().sum(2)
    kernel = torch.stack([(squared_distances / (-2 * sigma**2)).exp() for sigma in sigmas]).sum(0)
    size = len(first)
    return (
        kernel[:size, :size].mean() + kernel[size:, size:].mean() - 2 * kernel[:size, size:].mean()
    )


class AttentionGate(nn.Module):
    """Residual channel attention, `norm(x + x * sigmoid(mlp(x)))`, for `x` of shape `[B, width]`.

    Args:
        width: The number of input and output channels.
        hidden: The hidden width of the MLP.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width), nn.Sigmoid()
        )
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + x * self.gate(x))


@OBJECTIVES.register_module()
class NodeAlignment(Objective):
    """The squared maximum mean discrepancy between the node features of the two domains.

    `loss = MMD^2(gate_s(source), gate_t(target))`, for node features `[B, nodes * width]`.

    Args:
        network: A network whose encoder has `nodes`.
        weight: The loss weight.
        reduction: The ratio of an attention gate's input width to its hidden width.
        sigmas: The bandwidths of the Gaussian kernels.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        reduction: int = 8,
        sigmas: Sequence[float] = (0.01, 0.1, 1, 10, 100),
    ) -> None:
        super().__init__(weight)
        nodes = getattr(network.encoder, "nodes", None)
        if nodes is None:
            raise PcdaError(
                "NodeAlignment needs an encoder with nodes: set model.encoder.nodes={}."
            )
        require(
            reduction > 0 and sigmas and min(sigmas) > 0,
            f"reduction and sigmas must be positive, not {reduction} and {sigmas}.",
        )
        width, self.sigmas = nodes.count * nodes.width, sigmas
        self.gates = nn.ModuleList(
            AttentionGate(width, max(1, width // reduction)) for _ in range(2)
        )

    def forward(self, network: Network, batch: Batch) -> Losses:
        encoder = cast(StackedEncoder, network.encoder)

        def encode_nodes(clouds: Clouds) -> Tensor:
            channels = network.build_encoder_inputs(clouds).get("channels")
            points = network.stem.canonicalize_points(clouds["points"])
            return encoder.compute_node_features(points, channels).flatten(1)

        source, target = (
            self.gates[0](encode_nodes(batch.source)),
            self.gates[1](encode_nodes(batch.target)),
        )
        return {"loss": compute_squared_mmd(source.float(), target.float(), self.sigmas)}

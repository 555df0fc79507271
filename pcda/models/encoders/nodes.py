"""PointDAN's self-adaptive nodes (Qin et al., 2019)."""

import torch
from torch import Tensor, nn

from pcda import ops
from pcda.errors import require
from pcda.models.layers import LinearBNAct


class AdaptiveNodes(nn.Module):
    """Nodes that start at a farthest point sample, move by learned offsets and pool local features.

    Args:
        width: Width of the point features and of the node features.
        count: The number of nodes. They start at the first points, in farthest point order.
        neighbours: The number of nearest points that each node pools.
        radius: The distance within which those points contribute to the node's offset.
    """

    def __init__(
        self, width: int, count: int = 64, neighbours: int = 64, radius: float = 0.3
    ) -> None:
        super().__init__()
        require(
            count > 0 and neighbours > 0 and radius > 0,
            f"model.encoder.nodes needs positive options, not {count=}, {neighbours=}, {radius=}.",
        )
        self.width, self.count, self.neighbor_count, self.radius = width, count, neighbours, radius
        self.offset = nn.Linear(width, 3, bias=False)
        self.pool = LinearBNAct(width + 3, width, 0.0)

    def _compute_positions(self, points: Tensor, x: Tensor) -> Tensor:
        """Offset each node by the mean of `tanh(W (xj - xi)) (pj - pi)` within `radius`."""
        require(
            points.shape[1] >= self.count,
            f"model.encoder.nodes.count is {self.count}, which exceeds the {points.shape[1]} "
            "points of a cloud.",
        )
        nodes, weights = points[:, : self.count], ops.linear(x, self.offset.weight)
        neighbors = self._find_neighbors(nodes, points)
        edges = ops.gather(points, neighbors) - nodes[:, :, None]
        in_radius = edges.square().sum(3, keepdim=True) <= self.radius**2
        offsets = (ops.gather(weights, neighbors) - weights[:, : self.count, None]).tanh() * edges
        return nodes + (offsets * in_radius).sum(2) / in_radius.sum(2).clamp_min(1)

    def _find_neighbors(self, nodes: Tensor, points: Tensor) -> Tensor:
        return ops.knn(nodes, points, min(self.neighbor_count, points.shape[1]))

    def compute_nodes(self, points: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the positions and features of the nodes.

        A node's features are a linear map of `[xj, pj - node]`, max-pooled over its neighbors j,
        followed by batch norm and ReLU.

        Args:
            points: Coordinates, shape `[B, N, 3]`.
            x: Point features, shape `[B, N, width]`.

        Returns:
            Positions `[B, count, 3]` and features `[B, count, width]`.
        """
        nodes, weight = self._compute_positions(points, x), self.pool.linear.weight
        projected = ops.linear(torch.cat([x, points], 2), weight)
        with torch.no_grad():  # the backward pass then visits only the argmax points
            neighbors = self._find_neighbors(nodes, points)
            argmax = neighbors.gather(2, ops.gather(projected, neighbors).argmax(2))
        pooled = projected.gather(1, argmax) - ops.linear(nodes, weight[:, -3:])
        return nodes, self.pool.apply_norm_and_activation(pooled)

    def forward(self, points: Tensor, x: Tensor) -> Tensor:
        """Concatenate interpolated node features to `x`, which gives `[B, N, 2 * width]`."""
        nodes, features = self.compute_nodes(points, x)
        return torch.cat([x, ops.interpolate(features, nodes, points)], 2)

"""Plain PyTorch and NumPy baselines that are equivalent to pcda's layers and operators."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pcda.models import Features, PointHead
from pcda.models.layers import EdgeConv, LinearBNAct, LinearBNActMaxPool


class PlainLinearBNAct(LinearBNAct):
    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x)
        return functional.leaky_relu_(self.norm(y.flatten(0, -2)), self.slope).view(y.shape)


class PlainLinearBNActMaxPool(PlainLinearBNAct):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).max(-2).values


class PlainConvBNAct(LinearBNAct):
    """A 1x1 convolution, as in the public DGCNN code. On a GPU it uses TF32 by default."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return functional.leaky_relu_(self.norm(self.linear(x)), self.slope)
        image = x.view(*x.shape[:2], -1, x.shape[-1]).permute(0, 3, 1, 2)
        y, norm = functional.conv2d(image, self.linear.weight[..., None, None]), self.norm
        y = functional.batch_norm(
            y, norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.training
        )
        return functional.leaky_relu_(y, self.slope).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class PlainConvBNActMaxPool(PlainConvBNAct):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).max(-2).values


class PlainEdgeConv(EdgeConv):
    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            graph = (2 * x @ x.mT - x.square().sum(2)[:, None]).topk(self.k).indices
        neighbors = x[torch.arange(len(x), device=x.device)[:, None, None], graph]
        centers = x[:, :, None].expand_as(neighbors)
        edges = self.first(torch.cat([neighbors - centers, centers], 3))
        return self.rest(edges) if self.rest else edges.max(2).values


class PlainPointHead(PointHead):
    def forward(self, features: Features) -> Tensor:
        global_features, points = features
        x = self.first(
            torch.cat([points, global_features[:, None].expand(-1, points.shape[1], -1)], 2)
        )
        for layer in self.hidden:
            x = layer(self.dropout(x))
        return self.out(x)


def convert_to_plain(model: nn.Module, use_convolutions: bool = False) -> None:
    replacements = {
        LinearBNAct: PlainConvBNAct if use_convolutions else PlainLinearBNAct,
        LinearBNActMaxPool: PlainConvBNActMaxPool if use_convolutions else PlainLinearBNActMaxPool,
        EdgeConv: PlainEdgeConv,
    }
    for module in model.modules():
        module.__class__ = {**replacements, PointHead: PlainPointHead}.get(
            type(module), type(module)
        )


def chamfer_distance(first: Tensor, second: Tensor) -> Tensor:
    squared_distances = (first[:, :, None] - second[:, None]).square().sum(3)
    return squared_distances.min(2).values.mean(1) + squared_distances.min(1).values.mean(1)


def farthest_point_sample(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` indices into one cloud `[n, 3]`, as a typical data loader computes them."""
    indices, min_distances = np.zeros(count, int), np.full(len(points), np.inf)
    for step in range(1, count):
        min_distances = np.minimum(
            min_distances, np.square(points - points[indices[step - 1]]).sum(1)
        )
        indices[step] = min_distances.argmax()
    return indices


def preprocess_file(file: str, count: int) -> np.ndarray:
    points = np.load(file)
    points = points - points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    return points[farthest_point_sample(points, count)]


def vote_labels(source: Tensor, labels: Tensor, target: Tensor, k: int = 10) -> Tensor:
    neighbor_labels = labels[
        (functional.normalize(target) @ functional.normalize(source).T).topk(k).indices
    ]
    majority_labels = neighbor_labels.mode(1).values
    return majority_labels.where((neighbor_labels == majority_labels[:, None]).all(1), -1)

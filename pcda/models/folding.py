"""Batch norm folding for CPU inference.

Operator dispatch dominates the latency of one small cloud, so the folded layers make few calls.
"""

import copy

import torch
from torch import Tensor, nn

from pcda.models.layers import EdgeConv, LinearBNAct, LinearBNActMaxPool
from pcda.models.network import Network
from pcda.ops.cpu.packed import PackedEdges, PackedLayer
from pcda.ops.layers import split_edge_weight


def _fuse_linear_and_norm(layer: LinearBNAct) -> tuple[Tensor, Tensor]:
    linear = nn.utils.fuse_linear_bn_eval(layer.linear, layer.norm)
    return linear.weight, linear.bias


class FoldedEdgeConv(nn.Module):
    """The inference form of a single-layer `EdgeConv`, with batch norm folded into its weights.

    Args:
        layer: The `EdgeConv`, in evaluation mode.
    """

    def __init__(self, layer: EdgeConv) -> None:
        super().__init__()
        weight, bias = _fuse_linear_and_norm(layer.first)
        self.edges = PackedEdges(*split_edge_weight(weight), bias, layer.first.slope)
        self.build_graph = layer.build_graph

    def forward(self, x: Tensor) -> Tensor:
        """Map features `[B, N, C]` to `[B, N, D]`."""
        return self.edges(x, self.build_graph(x))


def _fold_submodules(module: nn.Module) -> None:
    """Replace layers in place, except those whose weights the parent module reads directly."""
    for name, child in module.named_children():
        if type(child) is EdgeConv:
            if not child.rest:
                setattr(module, name, FoldedEdgeConv(child))
        elif type(child) is LinearBNActMaxPool and name == "wide":
            folded = PackedLayer(*_fuse_linear_and_norm(child), child.slope, pooled=True)
            setattr(module, name, folded)
        elif type(child) is LinearBNAct and isinstance(module, nn.Sequential):
            setattr(module, name, PackedLayer(*_fuse_linear_and_norm(child), child.slope))
        else:
            _fold_submodules(child)


@torch.no_grad()
def fold_batch_norms(network: Network) -> Network:
    """Copy a network, and fold its batch norms into the preceding linear layers.

    Args:
        network: A trained network on the CPU. It is not modified.

    Returns:
        A network in evaluation mode whose outputs equal the original's up to rounding error.
    """
    folded = copy.deepcopy(network).eval()
    _fold_submodules(folded)
    if detector := folded.calibration.ood_detector:
        packed = PackedLayer(detector.known, detector.knn_bias)
        detector.compute_similarities = packed.forward  # type: ignore
    return folded.eval()

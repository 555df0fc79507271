"""Unfused reference implementations of the encoders, using the parameters of pcda's modules."""

import torch
from torch.nn import functional

from pcda.models.encoders.tnet import TNet
from pcda.models.layers import EdgeConv, LinearBNAct, LinearBNActMaxPool


def apply_linear_bn_act(layer, x):
    y = x @ layer.linear.weight.T
    y = layer.norm(y.reshape(-1, y.shape[-1])).reshape(y.shape)
    return functional.leaky_relu(y, layer.slope)


def apply_edge_conv(module, x):
    distances = (x[:, :, None] - x[:, None]).square().sum(3)
    graph = distances.argsort(dim=2, stable=True)[..., : module.k]
    neighbors = x[torch.arange(len(x))[:, None, None], graph]
    centers = x[:, :, None].expand_as(neighbors)
    edges = torch.cat([neighbors - centers, centers], 3)
    for layer in module.modules():
        if isinstance(layer, LinearBNAct):
            edges = apply_linear_bn_act(layer, edges)
    return edges.max(2).values


def apply_module(module, x):
    if isinstance(module, EdgeConv):
        return apply_edge_conv(module, x)
    if isinstance(module, LinearBNActMaxPool):
        return apply_linear_bn_act(module, x).max(-2).values
    if isinstance(module, LinearBNAct):
        return apply_linear_bn_act(module, x)
    if isinstance(module, TNet):
        residual = module.matrix(
            apply_module(module.hidden, apply_module(module.wide, apply_module(module.local, x)))
        )
        matrix = residual.view(len(x), x.shape[2], -1) + torch.eye(x.shape[2])
        return torch.einsum("bij,bnj->bni", matrix, x)
    if isinstance(module, torch.nn.Sequential):
        for child in module:
            x = apply_module(child, x)
        return x
    return module(x)


def encode_points(encoder, x):
    is_dgcnn = isinstance(encoder.layers[0], EdgeConv)
    if is_dgcnn and encoder.align:
        x = apply_module(encoder.align, x)
    layer_outputs = []
    for layer in encoder.layers:
        x = apply_module(layer, x)
        layer_outputs.append(x)
    point_features = torch.cat(layer_outputs, 2)
    return apply_module(encoder.wide, point_features if is_dgcnn else x), point_features

"""The base class of DGCNN and PointNet."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pcda import ops
from pcda.errors import require
from pcda.models.encoders.base import Encoder, EncoderOutput, Features
from pcda.models.encoders.nodes import AdaptiveNodes
from pcda.registry import call_with_options

NODE_DEPTH = 2  # the number of layers before the adaptive nodes


class StackedEncoder(Encoder):
    """A sequence of per-point layers whose concatenated outputs are the point features.

    Args:
        global_width: Width of the global features.
        channels: The number of per-point channels that are concatenated to the coordinates.
    """

    takes: ClassVar[tuple[str, ...]] = ("channels",)
    needs_standardized_channels = True
    align: nn.Module | None
    nodes: AdaptiveNodes | None
    layers: Any

    def __init__(self, global_width: int, channels: int) -> None:
        super().__init__()
        self.global_width, self.input_width = global_width, 3 + channels
        # The stem's layers come first, because saved optimizer states index parameters by position.
        self.register_module("channel_norm", None)
        self.register_module("size_embedding", None)

    def build_layers(
        self,
        build_layer: Callable[[int, int], nn.Module],
        widths: Sequence[int],
        nodes: Mapping[str, Any] | None,
    ) -> None:
        """Create `layers` and `nodes`, and set `point_width`.

        Args:
            build_layer: Creates a layer from its index and its input width.
            widths: Output width of each layer.
            nodes: Options of `AdaptiveNodes`, which double the second layer's width, or None.
        """
        require(widths, f"{type(self).__name__}: widths must not be empty, got {widths}.")
        self.widths, self.nodes = list(widths), None
        if nodes is not None:
            require(
                len(widths) >= NODE_DEPTH,
                f"model.encoder.nodes needs at least {NODE_DEPTH} layers, but widths is {widths}.",
            )
            node_options = {**nodes, "width": widths[NODE_DEPTH - 1]}
            self.nodes = call_with_options(AdaptiveNodes, node_options)
            self.widths[NODE_DEPTH - 1] *= 2
        input_widths = [self.input_width, *self.widths[:-1]]
        self.layers = nn.ModuleList(
            build_layer(index, width) for index, width in enumerate(input_widths)
        )
        self.point_width = sum(self.widths)

    def pool_features(self, layer_outputs: list[Tensor], point_features: Tensor) -> Tensor:
        """Compute the global features.

        Args:
            layer_outputs: Output `[B, N, width]` of each layer.
            point_features: Their concatenation, shape `[B, N, point_width]`.

        Returns:
            Shape `[B, global_width]`.
        """
        raise NotImplementedError

    def forward(self, points: Tensor, channels: Tensor | None = None) -> EncoderOutput:
        """Map `points` `[B, N, 3]` and optional `channels` `[B, N, C]` to `Features`."""
        x, layer_outputs = self.build_input_features(points, channels), []
        for depth, layer in enumerate(self.layers, 1):
            x = layer(x)
            if self.nodes and depth == NODE_DEPTH:
                x = self.nodes(points, x)
            layer_outputs.append(x)
        point_features = ops.concat_features(layer_outputs)
        return Features(self.pool_features(layer_outputs, point_features), point_features)

    def build_input_features(self, points: Tensor, channels: Tensor | None) -> Tensor:
        """Concatenate the aligned `points` `[B, N, 3]` and the `channels` `[B, N, C]`, if any."""
        x = self.align(points) if self.align else points
        return x if channels is None else torch.cat([x, channels], 2)

    def compute_node_features(self, points: Tensor, channels: Tensor | None = None) -> Tensor:
        """Run only the layers up to the adaptive nodes.

        Args:
            points: Coordinates in the stem's canonical frame, shape `[B, N, 3]`.
            channels: Per-point channels from the stem, shape `[B, N, C]`.

        Returns:
            Node features, shape `[B, nodes, width]`.
        """
        assert self.nodes
        x = self.build_input_features(points, channels)
        for layer in self.layers[:NODE_DEPTH]:
            x = layer(x)
        return self.nodes.compute_nodes(points, x)[1]

"""PointNet (Qi et al., 2017)."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from pcda.models.encoders.stacked import StackedEncoder
from pcda.models.encoders.tnet import TNet
from pcda.models.layers import LinearBNAct, LinearBNActMaxPool, build_mlp
from pcda.registry import MODELS

NEGATIVE_SLOPE = 0.0


@MODELS.register_module()
class PointNet(StackedEncoder):
    """A shared per-point MLP followed by max pooling.

    Args:
        widths: Output width of each layer before the pooled one.
        global_width: Width of the layer that is max-pooled over the cloud.
        align: Whether T-Nets transform the inputs of the first and the third layer.
        nodes: Options of PointDAN's `AdaptiveNodes`, which follow the second layer, or None.
        channels: The number of per-point input channels.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 64, 64, 128),
        global_width: int = 1024,
        align: bool = True,
        nodes: Mapping[str, Any] | None = None,
        channels: int = 0,
    ) -> None:
        super().__init__(global_width, channels)
        self.align = None  # the T-Nets are inside the layers

        def build_layer(index: int, input_width: int) -> nn.Module:
            layer = nn.Sequential()
            if align and index in (0, 2):
                local_mlp = build_mlp([input_width, 64, 128], NEGATIVE_SLOPE)
                layer.append(TNet(local_mlp, input_width, NEGATIVE_SLOPE))
            return layer.append(LinearBNAct(input_width, widths[index], NEGATIVE_SLOPE))

        self.build_layers(build_layer, widths, nodes)
        self.wide = LinearBNActMaxPool(self.widths[-1], global_width, NEGATIVE_SLOPE)

    def pool_features(self, layer_outputs: list[Tensor], point_features: Tensor) -> Tensor:
        return self.wide(layer_outputs[-1])

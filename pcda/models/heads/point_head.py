"""A head with one output vector per point."""

from collections.abc import Sequence

from torch import Tensor, nn

from pcda import ops
from pcda.errors import require
from pcda.models.encoders import Encoder, EncoderOutput
from pcda.models.layers import LinearBNAct, build_dropout, build_mlp
from pcda.registry import MODELS


@MODELS.register_module()
class PointHead(nn.Module):
    """A shared MLP on point and global features, for segmentation or reconstruction.

    Args:
        encoder: The encoder whose `point_width` and `global_width` sum to the input width.
        outputs: The number of outputs per point.
        widths: Widths of the hidden layers.
        dropout: Dropout probability between hidden layers.
    """

    per_point = True

    def __init__(
        self,
        encoder: Encoder,
        outputs: int,
        widths: Sequence[int] = (256, 256, 128),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require(widths, f"PointHead: widths must not be empty, got {widths}.")
        self.input_widths = [encoder.point_width, encoder.global_width]
        self.first = LinearBNAct(sum(self.input_widths), widths[0], 0.2)
        self.hidden = build_mlp(widths, 0.2)
        self.dropout = build_dropout(dropout)
        self.out = nn.Linear(widths[-1], outputs)

    def forward(self, features: EncoderOutput) -> Tensor:
        """Map `features` to part logits or coordinates `[B, N, outputs]`."""
        # The global features are equal for all points, so they are projected once per cloud.
        point_weight, global_weight = self.first.linear.weight.split(self.input_widths, 1)
        global_term = ops.linear(features.global_features, global_weight)[:, None]
        point_term = ops.linear(features.point_features, point_weight)
        x = self.first.apply_norm_and_activation(point_term + global_term)
        for layer in self.hidden:
            x = layer(self.dropout(x))
        return ops.linear(x, self.out.weight, self.out.bias)

"""A head with one output vector per cloud."""

from collections.abc import Sequence

from torch import Tensor, nn

from pcda import ops
from pcda.models.encoders import Encoder, EncoderOutput
from pcda.models.layers import build_dropout, build_mlp
from pcda.registry import MODELS


@MODELS.register_module()
class GlobalHead(nn.Module):
    """An MLP on the global features, for classification or regression.

    Args:
        encoder: The encoder whose `global_width` is the input width.
        outputs: The number of outputs per cloud.
        widths: Widths of the hidden layers.
        dropout: Dropout probability after each hidden layer.
    """

    per_point = False

    def __init__(
        self,
        encoder: Encoder,
        outputs: int,
        widths: Sequence[int] = (512, 256),
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        layer_widths = [encoder.global_width, *widths]
        self.hidden = build_mlp(layer_widths, 0.2)
        self.dropout = build_dropout(dropout)
        self.out = nn.Linear(layer_widths[-1], outputs)

    def forward(self, features: EncoderOutput) -> Tensor:
        """Map `features` to logits or regression values `[B, outputs]`."""
        x = features.global_features
        for layer in self.hidden:
            x = self.dropout(layer(x))
        return ops.linear(x, self.out.weight, self.out.bias)

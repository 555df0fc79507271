"""The interface of an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pcda import ops


class Features(NamedTuple):
    """The output of an encoder that computes features at every input point.

    Attributes:
        global_features: Shape `[B, global_width]`.
        point_features: Shape `[B, N, point_width]`.
    """

    global_features: Tensor
    point_features: Tensor


@dataclass(frozen=True)
class SampledFeatures:
    """The output of an encoder that downsamples. It is read and unpacked like `Features`.

    Attributes:
        global_features: Shape `[B, global_width]`.
        points: The encoder's input, shape `[B, N, 3]`.
        levels: For each resolution, coordinates `[B, M, 3]` and the features `[B, M, C]` at those
            coordinates. The widths `C` sum to `point_width`.
    """

    global_features: Tensor
    points: Tensor
    levels: Sequence[tuple[Tensor, Tensor]]

    @property
    def point_features(self) -> Tensor:
        """All levels, interpolated to `points` on each access, shape `[B, N, point_width]`."""
        columns = []
        for coordinates, features in self.levels:
            if coordinates is self.points:
                columns.append(features)
            else:
                # The weights are constants, because their gradient diverges at close points.
                columns.append(
                    ops.interpolate(features, coordinates.detach(), self.points.detach())
                )
        return torch.cat(columns, 2)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.global_features, self.point_features))


EncoderOutput = Features | SampledFeatures


def add_global_features(features: EncoderOutput, addend: Tensor) -> EncoderOutput:
    """Return `features` with `addend` `[B, global_width]` added to the global features."""
    global_features = features.global_features + addend
    if isinstance(features, SampledFeatures):
        return replace(features, global_features=global_features)
    return Features(global_features, features.point_features)


class Encoder(nn.Module):
    """Base class of modules that map points `[B, N, 3]` to `Features` or `SampledFeatures`.

    The input stem (`pcda.models.stem`) gives every encoder canonicalization and metric size.

    Attributes:
        takes: The additional inputs that `forward` accepts. If it has "channels" and the data has
            channels, the encoder is built with `channels=C` and called with `channels` `[B, N, C]`.
            If it has "size" and the data has units, the encoder is built with `size=True` and
            called with `size` `[B]`, and the stem adds no size embedding.
        needs_standardized_channels: Whether the stem applies batch norm to the channels.
        global_width: Width of the global features, from which heads derive their input width.
        point_width: Width of the point features.
        channel_norm: Set by the stem, if it standardizes channels.
        size_embedding: Set by the stem, if it embeds size.
    """

    takes: ClassVar[tuple[str, ...]] = ()
    needs_standardized_channels: ClassVar[bool] = False
    global_width: int
    point_width: int
    channel_norm: Any
    size_embedding: Any

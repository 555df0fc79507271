"""Gradient reversal (Ganin and Lempitsky, 2015)."""

from torch import Tensor

from pcda.models import Features
from pcda.models.encoders import EncoderOutput


def reverse_gradient(features: EncoderOutput, scale: Tensor | float = 1.0) -> Features:
    """Return `features` unchanged, with their gradient multiplied by `-scale`."""
    return Features(*(value.detach() - scale * (value - value.detach()) for value in features))

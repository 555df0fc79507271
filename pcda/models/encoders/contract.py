"""Checks that an encoder satisfies the interface that heads and objectives rely on."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcda.errors import require, wrap_errors
from pcda.models.encoders.base import Encoder, EncoderOutput, SampledFeatures
from pcda.utils.devices import get_default_device
from pcda.utils.seeding import use_seed

EXAMPLE_BATCH_SIZE = 2
BATCH_TOLERANCE = 1e-2  # relative to the largest feature; it allows for reduced GPU precision


@contextmanager
def isolate_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch when the context exits."""
    uses_gpu = get_default_device().type == "cuda"
    with use_seed(0), torch.random.fork_rng([torch.cuda.current_device()] if uses_gpu else []):
        yield


def build_example_inputs(
    num_points: int, channel_count: int, has_size: bool
) -> tuple[Tensor, dict[str, Tensor]]:
    """Build a fixed batch of random clouds on the default device.

    Args:
        num_points: The number of points in each cloud.
        channel_count: The width of `channels`, or 0 to omit them.
        has_size: Whether to include `size`.

    Returns:
        Points `[B, N, 3]`, and the encoder's keyword arguments.
    """
    rng, device = np.random.default_rng(0), get_default_device()

    def sample_values(*shape: int) -> Tensor:
        values = rng.uniform(-0.5, 0.5, (EXAMPLE_BATCH_SIZE, *shape))
        return torch.tensor(values, dtype=torch.get_default_dtype(), device=device)

    points, inputs = sample_values(num_points, 3), {}
    if channel_count:
        inputs["channels"] = sample_values(num_points, channel_count)
    if has_size:
        inputs["size"] = sample_values() + 1
    return points, inputs


def check_declared_widths(encoder: Encoder) -> None:
    """Raise `PcdaError` unless `encoder` sets `global_width` and `point_width`."""
    for attribute in "global_width", "point_width":
        require(
            hasattr(encoder, attribute),
            f"The encoder {type(encoder).__name__} must set self.{attribute}.",
        )


def _get_shape(value: Any) -> list[int] | None:
    return list(value.shape) if isinstance(value, Tensor) else None


def _check_levels(output: SampledFeatures, points: Tensor, subject: str) -> None:
    require(
        _get_shape(output.points) == _get_shape(points),
        f"{subject} returned SampledFeatures.points of shape {_get_shape(output.points)}, but they "
        "must be its input points.",
    )
    require(
        output.levels
        and all(isinstance(level, tuple | list) and len(level) == 2 for level in output.levels),
        f"{subject} must return SampledFeatures.levels as a list of (coordinates, features) pairs.",
    )
    for index, (coordinates, features) in enumerate(output.levels):
        coordinate_shape, feature_shape = _get_shape(coordinates), _get_shape(features) or []
        require(
            feature_shape[:1] == [len(points)]
            and coordinate_shape == [*feature_shape[:-1], 3]
            and len(feature_shape) == 3,
            f"{subject} returned levels[{index}] with coordinates of shape {coordinate_shape} and "
            f"features of shape {feature_shape}. Expected [{len(points)}, M, 3] and "
            f"[{len(points)}, M, C].",
        )


def check_output_shapes(
    encoder: Encoder, points: Tensor, inputs: Mapping[str, Tensor]
) -> EncoderOutput:
    """Run an encoder, and compare the shapes of its output with its declared widths.

    Args:
        encoder: The encoder.
        points: Coordinates, shape `[B, N, 3]`.
        inputs: The encoder's keyword arguments.

    Returns:
        The encoder's output.

    Raises:
        PcdaError: If the encoder fails, or a shape is wrong.
    """
    batch_size, point_count, _ = points.shape
    subject = f"For points of shape {_get_shape(points)}, the encoder {type(encoder).__name__}"
    with wrap_errors(f"{subject} failed"):
        output = encoder(points, **inputs)
    require(
        isinstance(output, EncoderOutput),
        f"{subject} returned a {type(output).__name__}, not Features or SampledFeatures.",
    )
    actual, expected = _get_shape(output.global_features), [batch_size, encoder.global_width]
    require(
        actual == expected,
        f"{subject} returned global_features of shape {actual}. Expected [B, global_width], which "
        f"is {expected}.",
    )
    hint = " To return features at fewer points, use pcda.models.SampledFeatures."
    if isinstance(output, SampledFeatures):
        _check_levels(output, points, subject)
        hint = " The widths of the levels must sum to point_width."
    actual = _get_shape(output.point_features)
    expected = [batch_size, point_count, encoder.point_width]
    require(
        actual == expected,
        f"{subject} returned point_features of shape {actual}. Expected [B, N, point_width], which "
        f"is {expected}.{hint}",
    )
    return output


def _check_batch_independence(encoder: Encoder, points: Tensor, inputs: dict[str, Tensor]) -> None:
    batched = check_output_shapes(encoder, points, inputs)
    last_inputs = {name: value[-1:] for name, value in inputs.items()}
    single = check_output_shapes(encoder, points[-1:], last_inputs)
    for expected, actual in zip(batched, single, strict=True):
        difference = float((expected[-1:] - actual).abs().max())
        require(
            difference <= BATCH_TOLERANCE * float(expected.abs().max()),
            f"In evaluation mode, the encoder {type(encoder).__name__} must return the same finite "
            f"features for a cloud alone and in a batch, but they differ by {difference:.3g}.",
        )


def _check_gradients(encoder: Encoder, points: Tensor, inputs: dict[str, Tensor]) -> None:
    name = type(encoder).__name__
    points = points.clone().requires_grad_()
    output = check_output_shapes(encoder, points, inputs)
    for field, features in zip(("global_features", "point_features"), output, strict=True):
        require(features.requires_grad, f"The {field} of the encoder {name} have no gradient.")
        with wrap_errors(f"The backward pass of the encoder {name} failed"):
            features.square().mean().backward(retain_graph=True)
    gradients = [tensor.grad for tensor in (points, *encoder.parameters())]
    require(
        all(gradient is None or gradient.isfinite().all() for gradient in gradients),
        f"The encoder {name} has NaN or infinite gradients for clouds with duplicate points.",
    )


def check_encoder(
    encoder: Encoder, num_points: int = 256, channels: int = 0, size: bool = False
) -> None:
    """Test a copy of an encoder against the contract, without changing any random state.

    The output shapes must match the declared widths, also for a smaller point count. In evaluation
    mode, a cloud's features must not depend on the rest of its batch. In training mode, gradients
    must be finite for duplicate points, which cropping and padding produce.

    Args:
        encoder: The encoder to test. It is not modified.
        num_points: The number of points in each cloud.
        channels: The number of per-point channels that the encoder was built with.
        size: Whether the encoder was built with `size=True`.

    Raises:
        PcdaError: If the encoder violates the contract. The message names the shapes or values.
    """
    require(num_points >= 2, f"num_points must be at least 2, not {num_points}.")
    check_declared_widths(encoder)
    points, inputs = build_example_inputs(num_points, channels, size)
    encoder = copy.deepcopy(encoder).to(points.device).eval()
    with isolate_random_state():
        with torch.no_grad():
            _check_batch_independence(encoder, points, inputs)
            check_output_shapes(encoder, *build_example_inputs(num_points * 3 // 4, channels, size))
        duplicate_indices = torch.arange(num_points, device=points.device) // 2
        with torch.enable_grad():
            _check_gradients(encoder.train(), points[:, duplicate_indices], inputs)

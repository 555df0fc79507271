"""The input stem: canonicalization, per-point channels and metric size for any encoder."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor, nn

from pcda.clouds import Clouds
from pcda.errors import require
from pcda.geometry.canonicalization import CanonicalFrame, canonicalize, compute_canonical_rotation
from pcda.models.encoders import Encoder, EncoderOutput
from pcda.models.encoders.base import add_global_features
from pcda.models.encoders.contract import (
    build_example_inputs,
    check_declared_widths,
    check_output_shapes,
    isolate_random_state,
)
from pcda.models.size import SizeEmbedding, compute_log_extents
from pcda.models.trust import Trust
from pcda.registry import MODELS, resolve_type
from pcda.transforms.geometry import moved


@dataclass(frozen=True)
class InputStem:
    """Converts a batch of clouds to an encoder's inputs, and adds metric size to its output.

    The stem holds no tensors. `build_encoder` registers its two layers, `channel_norm` and
    `size_embedding`, on the encoder, so that they are saved, copied and frozen with the encoder.

    Args:
        frame: The canonical frame into which each cloud is rotated: "heading" removes the yaw,
            "axes" aligns all three principal axes, and None keeps the input orientation.
        entries: The entries of `Clouds` that the network reads in addition to `points`.
        standardizes_channels: Whether `encoder.channel_norm` is applied to the channels.
        embeds_size: Whether `encoder.size_embedding` is added to the global features. If not,
            `size` is passed to the encoder.
    """

    frame: CanonicalFrame | None = None
    entries: tuple[str, ...] = ()
    standardizes_channels: bool = False
    embeds_size: bool = False

    def canonicalize_points(self, points: Tensor) -> Tensor:
        """Rotate `points` `[B, N, 3]` into the canonical frame."""
        return canonicalize(points, self.frame)

    def compute_rotation(self, points: Tensor) -> Tensor:
        """Compute the rotation that `canonicalize_points` applies.

        Args:
            points: Shape `[B, N, 3]`.

        Returns:
            Matrices `[B, 3, 3]`, such that `points @ rotation` is in the canonical frame.
        """
        return compute_canonical_rotation(points, self.frame)

    def compute_extents(self, clouds: Clouds) -> Tensor:
        """Return log extents `[B, 4]`, in meters if the network reads size, else in cloud radii."""
        points = clouds["points"]
        if self.frame == "axes":  # extents are already invariant to yaw
            points = self.canonicalize_points(points)
        size = clouds["size"] if "size" in self.entries else points.new_ones(1)
        return compute_log_extents(points, size)

    def build_inputs(
        self, encoder: Encoder, clouds: Clouds, trust: Trust | None, mask_descriptors: bool = False
    ) -> dict[str, Tensor]:
        """Build the keyword arguments of the encoder's `forward`.

        Args:
            encoder: The encoder that `build_encoder` returned with this stem.
            clouds: A batch that has all of `entries`.
            trust: The gate on intrinsic descriptors, if the network has one.
            mask_descriptors: Whether the gate replaces the descriptors with zeros.

        Returns:
            `channels` `[B, N, C]` and `size` `[B]`, each only if the encoder receives it.
        """
        inputs = {}
        if "size" in self.entries and not self.embeds_size:
            inputs["size"] = clouds["size"]
        columns = [clouds["channels"]] if "channels" in self.entries else []
        if "normals" in self.entries:
            columns.append(self._canonicalize_normals(clouds))
        if trust:
            columns.append(
                trust.build_channels(clouds["intrinsic"], clouds["points"], mask_descriptors)
            )
        elif "intrinsic" in self.entries:
            columns.append(clouds["intrinsic"])
        if columns:
            channels = torch.cat(columns, 2)
            if self.standardizes_channels:
                channels = encoder.channel_norm(channels.flatten(0, 1)).view(channels.shape)
            inputs["channels"] = channels
        return inputs

    def run_encoder(
        self, encoder: Encoder, clouds: Clouds, inputs: dict[str, Tensor]
    ) -> EncoderOutput:
        """Encode the canonicalized clouds, and add the size embedding.

        Args:
            encoder: The encoder that `build_encoder` returned with this stem.
            clouds: A batch with `points` `[B, N, 3]`.
            inputs: The result of `build_inputs` for `clouds`.

        Returns:
            Global features `[B, D]` and point features `[B, N, C]`.
        """
        points = self.canonicalize_points(clouds["points"])
        features = encoder(points, **inputs)
        if not self.embeds_size:
            return features
        return add_global_features(features, encoder.size_embedding(points, clouds["size"]))

    def _canonicalize_normals(self, clouds: Clouds) -> Tensor:
        if self.frame is None:
            return clouds["normals"]
        return moved(clouds, self.canonicalize_points(clouds["points"]))["normals"]


def build_encoder(
    config: Mapping[str, Any], entries: tuple[str, ...] = (), channel_count: int = 0
) -> tuple[InputStem, Encoder]:
    """Build an encoder and its input stem.

    Args:
        config: The config's `model.encoder`. Its key `frame` configures the stem, unless the
            encoder's constructor has a parameter of that name.
        entries: The entries of `Clouds` that the network reads in addition to `points`.
        channel_count: The total width of the per-point channels.

    Returns:
        The stem, and the encoder with the stem's layers registered on it.
    """
    encoder_type, options = resolve_type(MODELS, config), dict(config)
    accepted_inputs = getattr(encoder_type, "takes", ())
    frame = None
    if "frame" not in inspect.signature(encoder_type).parameters:
        frame = options.pop("frame", None)
    require(
        frame in (None, *get_args(CanonicalFrame)),
        f"model.encoder.frame must be 'heading', 'axes' or None, not {frame!r}.",
    )
    require(
        not channel_count or "channels" in accepted_inputs,
        f"The encoder {config['type']} does not accept per-point channels, but data.channels "
        f"provides {channel_count}. Add 'channels' to its `takes`, or remove data.channels.",
    )
    needs_standardization = getattr(encoder_type, "needs_standardized_channels", False)
    stem = InputStem(
        frame,
        entries,
        standardizes_channels=channel_count > 0 and needs_standardization,
        embeds_size="size" in entries and "size" not in accepted_inputs,
    )
    if channel_count:
        options.setdefault("channels", channel_count)
    if "size" in entries and not stem.embeds_size:
        options.setdefault("size", True)
    if stem.embeds_size:
        encoder = _build_with_size_embedding(options)
    else:
        encoder = _build_validated_encoder(options)
    if stem.standardizes_channels:
        encoder.channel_norm = nn.BatchNorm1d(channel_count, affine=False)
    return stem, encoder


def check_encoder_config(
    config: Mapping[str, Any], entries: tuple[str, ...], channel_count: int, num_points: int
) -> None:
    """Check a custom encoder's output shapes, on a temporary instance and without side effects.

    Args:
        config: The config's `model.encoder`.
        entries: The entries of `Clouds` that the network reads in addition to `points`.
        channel_count: The total width of the per-point channels.
        num_points: The number of points in each cloud.

    Raises:
        PcdaError: If the encoder fails, or its output violates the contract.
    """
    if resolve_type(MODELS, config).__module__.startswith("pcda."):
        return  # The test suite checks the built-in encoders.
    with isolate_random_state(), torch.no_grad():
        stem, encoder = build_encoder(config, entries, channel_count)
        has_size = "size" in entries and not stem.embeds_size
        points, inputs = build_example_inputs(num_points, channel_count, has_size)
        check_output_shapes(encoder.to(points.device).eval(), points, inputs)


def _build_validated_encoder(config: Mapping[str, Any]) -> Encoder:
    encoder = MODELS.build(config)
    check_declared_widths(encoder)
    return encoder


def _build_with_size_embedding(config: Mapping[str, Any]) -> Encoder:
    # Seeded runs depend on the embedding being initialized before the encoder, yet its width is
    # only known from an encoder instance.
    with torch.random.fork_rng(devices=[]):
        width = _build_validated_encoder(config).global_width
    size_embedding = SizeEmbedding(width)
    encoder = _build_validated_encoder(config)
    require(
        getattr(encoder, "size_embedding", None) is None,
        f"The encoder {type(encoder).__name__} defines self.size_embedding, which the input stem "
        "also sets. Rename the attribute, or add 'size' to its `takes`.",
    )
    encoder.size_embedding = size_embedding
    return encoder

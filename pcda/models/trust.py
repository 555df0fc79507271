"""A gate that weights intrinsic descriptors by their reliability, without target labels.

Intrinsic descriptors are valid for a complete, connected surface. A partial scan, or a scan with
merged limbs, has a descriptor distribution that no source cloud has, which the distance to the
nearest source distribution detects. On rigid, box-like shapes the descriptors carry little
information about parts, which the source labels reveal.
"""

import copy
import math

import torch
from torch import Tensor, nn

from pcda import ops
from pcda.clouds import Clouds, to_device
from pcda.errors import require
from pcda.models.prediction import Prediction, compute_log_probabilities
from pcda.ops.products import matmul_fp32

REFERENCE_CLOUD_COUNT = 256  # the number of source clouds whose descriptor quantiles are stored
QUANTILES = (0.05, 0.2, 0.4, 0.6, 0.8, 0.95)
MIN_MEAN_TRUST = 0.5  # descriptors are disabled if the target's mean trust is lower
MIN_KAPPA = 0.45  # they are also disabled if they predict the source's parts with a lower kappa
NOISE_FREQUENCY = 3.0  # in radians per cloud radius


def _compute_quantiles(descriptors: Tensor) -> Tensor:
    """Map descriptors `[B, N, I]` to their per-cloud quantiles `[B, len(QUANTILES) * I]`."""
    sorted_values = descriptors.sort(1).values
    indices = [int(quantile * sorted_values.shape[1]) for quantile in QUANTILES]
    return torch.cat([sorted_values[:, index] for index in indices], 1)


def _compute_transfer_kappa(descriptors: Tensor, labels: Tensor) -> float:
    """Return Cohen's kappa of 1-NN part label transfer between clouds in descriptor space."""
    neighbors = ops.knn(descriptors, descriptors.roll(1, 0), 1)[..., 0]
    predicted = labels.roll(1, 0).gather(1, neighbors)
    is_labeled = (labels >= 0) & (predicted >= 0)
    expected_agreement = (labels[is_labeled].bincount() / is_labeled.sum()).square().sum()
    observed_agreement = (predicted == labels)[is_labeled].float().mean()
    return float((observed_agreement - expected_agreement) / (1 - expected_agreement + 1e-6))


class Trust(nn.Module):
    """The descriptor gate, configured by `model.trust`.

    Descriptor dropout trains one network to predict with and without intrinsic descriptors. In
    prediction, each cloud's trust, a reliability score in [0, 1], weights the two outputs.

    Args:
        width: The number of descriptor channels, I.
        near: The distance to the nearest source cloud up to which trust is 1. A distance is the
            root mean square difference of the descriptor quantiles.
        far: The distance from which trust is 0.
        most: The weight of the prediction with descriptors when trust is 1.
        shown: The probability that a training cloud keeps its descriptors when the target's mean
            trust is 1.
        noise: The amplitude of smooth noise that is added in training, in standard deviations. It
            prevents overfitting to the proportions of the source shapes.
    """

    centre: Tensor  # [I]: mean of the source descriptors
    spread: Tensor  # [I]: their standard deviation
    known: Tensor  # [reference clouds, len(QUANTILES) * I]: their per-cloud quantiles

    def __init__(
        self,
        width: int,
        near: float = 0.15,
        far: float = 0.25,
        most: float = 0.8,
        shown: float = 0.8,
        noise: float = 1.0,
    ) -> None:
        super().__init__()
        require(
            width, "model.trust needs intrinsic descriptors, such as HeatKernel, in data.channels."
        )
        require(0 <= near < far, f"model.trust needs 0 <= near < far, not {near=} and {far=}.")
        require(0 < most <= 1, f"model.trust.most must be above 0 and at most 1, not {most}.")
        require(0 < shown <= 1, f"model.trust.shown must be above 0 and at most 1, not {shown}.")
        self.near, self.far = near, far
        self.max_weight, self.keep_probability, self.noise_scale = most, shown, noise
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("known", torch.zeros(REFERENCE_CLOUD_COUNT, len(QUANTILES) * width))
        self.mean_target_trust = 1.0
        self._replicas: list[Trust] = []

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.mean_target_trust, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.mean_target_trust = float(state)

    @property
    def is_used(self) -> bool:
        """Whether the descriptors are reliable enough on the target to be used."""
        return self.mean_target_trust >= MIN_MEAN_TRUST

    def create_replica(self) -> "Trust":
        """Return a copy with a separate training mode, which also receives later `fit` results.

        Objectives copy the network when they are built, which is before the gate is fitted.
        """
        replica = copy.deepcopy(self)
        replica._replicas.clear()
        self._replicas.append(replica)
        return replica

    def fit(self, source: Clouds, target: Clouds) -> str:
        """Fit the source statistics and the target's mean trust.

        Args:
            source: Source clouds with `intrinsic` `[B, N, I]` and `labels`.
            target: Target clouds with `intrinsic`.

        Returns:
            A summary for the log that states whether the descriptors are used.
        """
        summary = self._fit_statistics(source, target)
        self._update_replicas()
        return summary

    def _fit_statistics(self, source: Clouds, target: Clouds) -> str:
        source, target = (to_device(clouds, self.known.device) for clouds in (source, target))
        descriptors, labels = source["intrinsic"], source["labels"]
        std, self.centre = torch.std_mean(descriptors, (0, 1))
        self.spread = std.clamp_min(1e-3)
        self.known = _compute_quantiles(descriptors)[
            torch.arange(REFERENCE_CLOUD_COUNT) % len(descriptors)
        ]
        fallback = "so the network uses coordinates alone."
        if labels.ndim > 1:
            kappa = _compute_transfer_kappa(descriptors / self.spread, labels)
            if kappa < MIN_KAPPA:
                self.mean_target_trust = 0.0
                return (
                    "Intrinsic descriptors do not discriminate the source's parts "
                    f"(Cohen's kappa is {kappa:.2f}, below {MIN_KAPPA}), {fallback}"
                )
        self.mean_target_trust = float(self(target["intrinsic"]).mean())
        summary = (
            "The mean reliability of the target's intrinsic descriptors is "
            f"{100 * self.mean_target_trust:.0f}% of full trust"
        )
        if not self.is_used:
            return f"{summary}, which is typical of partial scans, {fallback}"
        return f"{summary}. Each scan's reliability weights them against its coordinates."

    def _update_replicas(self) -> None:
        for replica in self._replicas:
            replica.load_state_dict(self.state_dict())
            replica._update_replicas()

    def forward(self, descriptors: Tensor) -> Tensor:
        """Map `descriptors` `[B, N, I]` to each cloud's trust `[B]`, in [0, 1]."""
        differences = _compute_quantiles(descriptors)[:, None] - self.known
        distances = differences.square().mean(2).amin(1).sqrt()
        return ((self.far - distances) / (self.far - self.near)).clamp(0, 1)

    def build_channels(self, descriptors: Tensor, points: Tensor, masked: bool = False) -> Tensor:
        """Build the encoder's descriptor channels, with noise and dropout in training mode.

        Args:
            descriptors: Intrinsic descriptors, shape `[B, N, I]`.
            points: Coordinates `[B, N, 3]`, of which the noise is a smooth function.
            masked: Whether to return zeros for all clouds.

        Returns:
            Shape `[B, N, I + 1]`: the standardized descriptors and a mask channel of ones, or all
            zeros for a cloud whose descriptors are dropped.
        """
        batch_size, _, width = descriptors.shape
        values = (descriptors - self.centre) / self.spread
        is_enabled = self.is_used and not masked
        ones = torch.ones_like(values[..., :1])
        if not (self.training and is_enabled):
            return torch.cat([values, ones], 2) * float(is_enabled)
        directions, offsets = points.new_empty(batch_size, 4, width).normal_().split([3, 1], 1)
        phases = 2 * math.pi * torch.rand_like(offsets)
        sinusoids = (matmul_fp32(points.detach(), NOISE_FREQUENCY * directions) + phases).sin()
        is_kept = torch.rand_like(ones[:, :1]) < self.keep_probability * self.mean_target_trust
        return torch.cat([values + self.noise_scale * (sinusoids + offsets / 2), ones], 2) * is_kept

    def blend_predictions(
        self, descriptors: Tensor, unmasked: Prediction, masked: Prediction
    ) -> Prediction:
        """Combine two predictions, weighted by each cloud's trust.

        Args:
            descriptors: Intrinsic descriptors, shape `[B, N, I]`.
            unmasked: The prediction with descriptors.
            masked: The prediction without descriptors.

        Returns:
            The weighted arithmetic mean of the features, and the normalized weighted geometric
            mean of the probabilities.
        """
        weights = self.max_weight * self(descriptors)

        def compute_weighted_mean(first: Tensor, second: Tensor) -> Tensor:
            broadcast_weights = weights.view(-1, *[1] * (first.ndim - 1))
            return first * broadcast_weights + second * (1 - broadcast_weights)

        logits = compute_weighted_mean(
            compute_log_probabilities(unmasked.probabilities),
            compute_log_probabilities(masked.probabilities),
        )
        features = compute_weighted_mean(unmasked.features, masked.features)
        return Prediction(features, logits.softmax(-1))

"""The predictive modules of a model: an input stem, an encoder and classifier heads."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pcda.clouds import Clouds, take_first_points
from pcda.errors import require
from pcda.models.calibration import Calibration
from pcda.models.encoders import Encoder, EncoderOutput
from pcda.models.prediction import Prediction
from pcda.models.stem import InputStem
from pcda.models.trust import Trust
from pcda.models.tta import predict_with_rotations
from pcda.registry import MODELS


class Network(nn.Module):
    """An encoder behind an input stem, with one or more classifier heads.

    `predict` composes it with test-time augmentation (`pcda.models.tta`), the descriptor gate
    (`trust`) and temperature scaling (`calibration`). `AdaptationModel` builds one from a config.

    Args:
        stem: The input stem that `build_encoder` returned with `encoder`.
        encoder: Maps points to `Features` or `SampledFeatures`.
        heads: Classifier heads, whose probabilities are averaged in prediction.
        num_classes: The number of outputs of each head.
        num_points: The number of points that the encoder receives from each cloud in prediction.
        turns: The number of test-time rotations about the up axis.
        trust: The gate on intrinsic descriptors, or None to use no gate.
    """

    def __init__(
        self,
        stem: InputStem,
        encoder: Encoder,
        heads: Iterable[nn.Module],
        num_classes: int,
        num_points: int,
        turns: int = 1,
        trust: Trust | None = None,
    ) -> None:
        super().__init__()
        require(turns >= 1, f"model.turns must be at least 1, not {turns}.")
        self.num_classes, self.num_points, self.turns = num_classes, num_points, turns
        self.stem = stem
        self.trust = trust
        self.encoder = encoder
        self.heads = nn.ModuleList(heads)
        self.calibration = Calibration()
        self._feature_cache: dict[Tensor, EncoderOutput] | None = None  # tensors hash by identity

    @property
    def is_segmentation(self) -> bool:
        """Whether the heads classify points rather than clouds."""
        return bool(self.heads[0].per_point)

    def twin(self, with_heads: bool = True) -> "Network":
        """Copy the network, for example as a teacher.

        The copy has separate weights and a separate training mode. It has no objectives, no
        test-time rotations and no calibration.

        Args:
            with_heads: Whether to copy the heads. Without them, the copy can only encode.

        Returns:
            The new network.
        """
        return Network(
            self.stem,
            copy.deepcopy(self.encoder),
            copy.deepcopy(self.heads) if with_heads else [],
            self.num_classes,
            self.num_points,
            trust=self.trust.create_replica() if self.trust else None,
        )

    def init_weights(self) -> None:
        """Apply the `init_cfg` of each submodule that has one. MMEngine calls this to train."""
        _initialize_submodules(self)

    def build_encoder_inputs(
        self, clouds: Clouds, mask_descriptors: bool = False
    ) -> dict[str, Tensor]:
        """Return the encoder's keyword arguments for `clouds`; see `InputStem.build_inputs`."""
        return self.stem.build_inputs(self.encoder, clouds, self.trust, mask_descriptors)

    def compute_features(self, clouds: Clouds, mask_descriptors: bool = False) -> EncoderOutput:
        """Run the stem and the encoder, bypassing the cache of `encode`.

        Args:
            clouds: A batch with `points` `[B, N, 3]`.
            mask_descriptors: Whether `trust` replaces the intrinsic descriptors with zeros.

        Returns:
            Global features `[B, D]` and point features `[B, N, C]`.
        """
        inputs = self.build_encoder_inputs(clouds, mask_descriptors)
        return self.stem.run_encoder(self.encoder, clouds, inputs)

    def encode(self, clouds: Clouds | Tensor) -> EncoderOutput:
        """Compute features. Within a phase, calls with the same points share one forward pass.

        Args:
            clouds: A batch, or only its points `[B, N, 3]`.

        Returns:
            Global features `[B, D]` and point features `[B, N, C]`.
        """
        clouds = _to_clouds(clouds)
        if self._feature_cache is None:
            return self.compute_features(clouds)
        points = clouds["points"]
        if points not in self._feature_cache:
            self._feature_cache[points] = self.compute_features(clouds)
        return self._feature_cache[points]

    @contextmanager
    def cache_encoder_outputs(self) -> Iterator[None]:
        """Cache the results of `encode` inside the context."""
        self._feature_cache = {}
        try:
            yield
        finally:
            self._feature_cache = None

    @contextmanager
    def freeze_running_stats(self) -> Iterator[None]:
        """Normalize with batch statistics, but do not update batch norm's running statistics."""
        layers = [*self.encoder.modules(), *self.heads.modules()]
        momenta = {layer: layer.momentum for layer in layers if isinstance(layer, _BatchNorm)}
        for layer in momenta:
            layer.momentum = 0.0
        try:
            yield
        finally:
            for layer, momentum in momenta.items():
                layer.momentum = momentum

    def scores(self, features: EncoderOutput) -> Tensor:
        """Compute the logits of every head.

        Args:
            features: The result of `encode`.

        Returns:
            Logits `[classifiers, B, classes]`, or `[classifiers, B, N, classes]` for segmentation.
            The first dimension indexes the heads, and is present even if there is only one.
        """
        return torch.stack([head(features) for head in self.heads])

    def predict(self, clouds: Clouds | Tensor) -> Prediction:
        """Predict calibrated probabilities, averaged over the heads and `turns` rotations.

        Args:
            clouds: A preprocessed batch in farthest point order, or only its points `[B, N, 3]`.

        Returns:
            Features `[B, D]`, and probabilities `[B, classes]` or `[B, N, classes]`.
        """
        clouds = _to_clouds(clouds)
        if self.trust and self.trust.is_used:
            unmasked, masked = self._predict_with_tta(clouds, [False, True])
            descriptors = clouds["intrinsic"][:, : self.num_points]
            prediction = self.trust.blend_predictions(descriptors, unmasked, masked)
        else:
            (prediction,) = self._predict_with_tta(clouds, [False])
        return self.calibration.apply_temperature(prediction)

    def _predict_with_tta(self, clouds: Clouds, mask_flags: Sequence[bool]) -> list[Prediction]:
        predictors = [partial(self._predict_once, mask_descriptors=flag) for flag in mask_flags]
        return predict_with_rotations(
            predictors, clouds, self.num_points, self.turns, self.is_segmentation
        )

    def _predict_once(self, clouds: Clouds, mask_descriptors: bool) -> Prediction:
        features = self.compute_features(clouds, mask_descriptors)
        return Prediction(features.global_features, self.scores(features).softmax(-1).mean(0))

    def compute_extents(self, clouds: Clouds) -> Tensor:
        """Return log extents `[B, 4]` of the first `num_points`; see `compute_log_extents`."""
        return self.stem.compute_extents(take_first_points(clouds, self.num_points))

    def compute_ood_scores(self, clouds: Clouds, prediction: Prediction) -> Tensor | None:
        """Score how far each cloud is from the in-distribution reference set.

        Args:
            clouds: A preprocessed batch.
            prediction: The result of `predict` for `clouds`.

        Returns:
            OOD scores `[B]`, or None if the network has no OOD detector.
        """
        detector = self.calibration.ood_detector
        if detector is None:
            return None
        return detector(*prediction, self.compute_extents(clouds))

    def val_step(self, clouds: Clouds) -> list[dict[str, Tensor]]:
        """Return each cloud's `predicted` labels and any OOD score (`novelty`) for a metric."""
        prediction = self.predict(clouds)
        samples = [{"predicted": labels} for labels in prediction.probabilities.argmax(-1).cpu()]
        ood_scores = self.compute_ood_scores(clouds, prediction)
        if ood_scores is not None:
            for sample, ood_score in zip(samples, ood_scores.cpu(), strict=True):
                sample["novelty"] = ood_score
        return samples

    test_step = val_step


def build_head(config: Mapping[str, Any], encoder: Encoder, output_count: int) -> nn.Module:
    """Build a registered head.

    Args:
        config: The head's config, such as `model.head`.
        encoder: The encoder whose widths determine the head's input width.
        output_count: The number of outputs for each cloud or point.

    Returns:
        The head, with newly initialized weights.
    """
    return MODELS.build(config, default_args={"encoder": encoder, "outputs": output_count})


def _to_clouds(value: Clouds | Tensor) -> Clouds:
    return Clouds(points=value) if isinstance(value, Tensor) else value


def _initialize_submodules(module: nn.Module) -> None:
    for child in module.children():
        if callable(init_weights := getattr(child, "init_weights", None)):
            init_weights()
        else:
            _initialize_submodules(child)

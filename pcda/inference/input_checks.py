"""Checks that stop a call whose clouds have a wrong up axis or unit, or are scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pcda.errors import PcdaError, require
from pcda.geometry.units import METERS_PER_UNIT
from pcda.inference.format_detection import MIN_COMPARED_CLOUDS, detect_unit, detect_up_axis
from pcda.inference.reference import CloudSample, InputReference
from pcda.inference.scene_detection import (
    MIN_CALL_CLOUDS,
    MIN_SCENE_POINTS,
    count_separate_objects,
    is_mostly_scenes,
    is_scene,
)
from pcda.preprocessing.normalization import NormalizedCloud, PreprocessingMode, sample_clouds
from pcda.preprocessing.pipeline import SamplingCandidates

MAX_CHECKED_CLOUDS = 128
# A cloud is a scene if it has this many points, and is this many times larger than any reference.
MIN_OVERSIZED_POINTS, MIN_OVERSIZE_FACTOR = 50_000, 5.0
SCENE_HINT = (
    "Use `pcda predict --scenes`, or write one file per object with `pcda extract --crops`. "
    "If each file is one object, pass --single-objects (single_objects=True in Python)."
)


def check_format(
    sample: CloudSample,
    reference: InputReference,
    up: str | None,
    unit: str | None,
    flag_prefix: str = "--",
    reference_name: str = "the model's training data",
) -> None:
    """Raise `PcdaError` if another unit or up axis fits the reference far better.

    Args:
        sample: The clouds.
        reference: The descriptors that they are compared with.
        up: The assumed up axis, or None if it is not to be checked.
        unit: The assumed unit, or None if it is not to be checked.
        flag_prefix: The text before `up` and `unit` in the command's flags.
        reference_name: What the message calls the reference.
    """
    if unit and (better_unit := detect_unit(sample, reference, unit)):
        is_oversized = METERS_PER_UNIT[better_unit] < METERS_PER_UNIT[unit]
        scene_hint = " For scenes, use `pcda predict --scenes` or `pcda extract`."
        raise PcdaError(
            f"The unit was assumed to be {unit}, but the objects' sizes match {reference_name} far "
            f"better in {better_unit}. Pass {flag_prefix}unit {better_unit}, or {flag_prefix}unit "
            f"{unit} to confirm the assumption.{scene_hint if is_oversized else ''}"
        )
    if up and (better_up := detect_up_axis(sample, reference, up)):
        opposite = better_up[1:] if better_up.startswith("-") else f"-{better_up}"
        alternative = "" if opposite == up else f" (or {opposite}, if they are then upside down)"
        raise PcdaError(
            f"The up axis was assumed to be {up}, but the objects match {reference_name} far "
            f"better with {better_up} up. Pass {flag_prefix}up {better_up}{alternative}, or "
            f"{flag_prefix}up {up} to confirm the assumption."
        )


@dataclass(frozen=True)
class InputChecker:
    """Compares the inputs of an `Inferencer` with the training data of its model.

    Args:
        reference: The descriptors of the training data, or None if the checkpoint has none.
        up: The up axis of the inputs.
        unit: Their unit, or None if the model does not receive metric size.
        is_up_stated: Whether the user stated `up`, which disables its check.
        is_unit_stated: Whether the user stated `unit`, which disables its check.
        single_objects: Whether the user stated that no input is a scene.
        num_points: The number of points that descriptors are computed from.
        mode: The preprocessing mode.
    """

    reference: InputReference | None
    up: str
    unit: str | None
    is_up_stated: bool
    is_unit_stated: bool
    single_objects: bool
    num_points: int
    mode: PreprocessingMode

    @property
    def _checks_scenes(self) -> bool:
        return not self.single_objects and not (self.reference and self.reference.has_scenes)

    def check_cloud(self, cloud: SamplingCandidates) -> None:
        """Raise `PcdaError` if one normalized input is clearly a scene."""
        if not self._checks_scenes or cloud.statistics.valid_count < MIN_SCENE_POINTS:
            return
        object_count = count_separate_objects(cloud.points, self.up != "any")
        require(
            not is_scene(object_count, cloud.statistics.valid_count, self.up != "any"),
            f"The cloud is a scene of at least {object_count} separate objects. {SCENE_HINT}",
        )
        is_dense = cloud.statistics.valid_count >= MIN_OVERSIZED_POINTS
        if is_dense and self.reference and self.unit and self.is_unit_stated:
            radius = cloud.frame.radius * METERS_PER_UNIT[self.unit]
            factor = radius * np.linalg.norm(cloud.points.std(0)) / self.reference.size_range[1]
            require(
                factor < MIN_OVERSIZE_FACTOR,
                f"With the unit {self.unit}, the cloud is {factor:,.0f} times larger than any "
                f"training object, so it appears to be a scene. {SCENE_HINT}",
            )

    def reduce_cloud(
        self, cloud: SamplingCandidates, input_count: int
    ) -> tuple[NormalizedCloud, int]:
        """Return a small sample and the object count of one of a call's `input_count` inputs."""
        sample = NormalizedCloud(cloud.points, cloud.indices, cloud.frame, 0, 0)
        if input_count >= MIN_COMPARED_CLOUDS:
            (sample,) = sample_clouds([sample], self.num_points, self.mode)
        else:  # Only the size is checked, which needs no farthest point sampling.
            indices = np.arange(self.num_points) * len(cloud.points) // self.num_points
            sample = sample._replace(points=cloud.points[indices], indices=cloud.indices[indices])
        if not self._checks_scenes or input_count < MIN_CALL_CLOUDS:
            return sample, 1
        return sample, count_separate_objects(cloud.points, self.up != "any")

    def check_call(self, reduced_clouds: Sequence[tuple[NormalizedCloud, int]]) -> None:
        """Raise `PcdaError` if a call's inputs are scenes, or have another unit or up axis.

        Args:
            reduced_clouds: The result of `reduce_cloud` for a sample of the inputs.
        """
        clouds = [cloud for cloud, _ in reduced_clouds]
        object_counts = [count for _, count in reduced_clouds]
        require(
            not is_mostly_scenes(object_counts, self.up != "any"),
            f"The inputs are scenes of several separate objects each. {SCENE_HINT}",
        )
        if not self.reference or not clouds:
            return
        radii = np.ones(len(clouds))
        if self.unit:
            radii = np.array([cloud.frame.radius for cloud in clouds]) * METERS_PER_UNIT[self.unit]
        check_format(
            CloudSample(np.stack([cloud.points for cloud in clouds]), radii),
            self.reference,
            up=None if self.is_up_stated else self.up,
            unit=None if self.is_unit_stated else self.unit,
        )

    def needs_call_check(self, input_count: int) -> bool:
        """Return whether `check_call` can reject a call with `input_count` inputs."""
        if self._checks_scenes and input_count >= MIN_CALL_CLOUDS:
            return True
        if not self.reference:
            return False
        checks_up = not self.is_up_stated and input_count >= MIN_COMPARED_CLOUDS
        return checks_up or bool(self.unit and not self.is_unit_stated)

"""Detection of a wrong up axis or length unit, by comparison with the training data.

A hypothesis replaces the assumed one only if the clouds then resemble the training data. Objects of
unknown classes resemble it under no hypothesis, so they are not mistaken for a wrong format.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcda.geometry.axes import TO_Z_UP
from pcda.geometry.units import METERS_PER_UNIT
from pcda.inference.reference import Array, CloudSample, InputReference

SIGNED_AXES = [axis for axis in TO_Z_UP if axis != "any"]
# Hypotheses are compared by `InputReference.compute_misfits`, whose values are log ratios.
MIN_COMPARED_CLOUDS = 8
MIN_GAIN = 0.25
MIN_IMPROVED_FRACTION = 0.75
MAX_MISFIT = 0.2
# A size that is this many times outside the reference's range needs no further evidence.
MAX_SIZE_FACTOR = 10.0
# Upright objects with varying yaw have one principal axis near the up axis, and the others spread.
MIN_ALIGNED_CLOUDS = 16
MIN_UP_ALIGNMENT, MAX_HORIZONTAL_ALIGNMENT = 0.70, 0.80
MIN_ALIGNMENT_GAIN, MIN_ALIGNMENT_T_SCORE = 0.05, 3.0
MAX_YAW_CONCENTRATION = 0.35
MAX_ALIGNMENT_LOSS, MAX_MISFIT_INCREASE = 0.005, 0.2


class _Criterion(NamedTuple):
    """The conditions under which a hypothesis fits far better than the assumption."""

    gain_margin: float  # the median gain must exceed MIN_GAIN + gain_margin / sqrt(B)
    misfit_per_gain: float  # a large gain tolerates a misfit above MAX_MISFIT

    def is_met(self, misfits: Array, assumed_misfits: Array) -> bool:
        gains = assumed_misfits - misfits
        gain = np.median(gains)
        return bool(
            gain > MIN_GAIN + self.gain_margin / math.sqrt(len(gains))
            and (gains > 0).mean() >= MIN_IMPROVED_FRACTION
            and np.median(misfits) < max(MAX_MISFIT, self.misfit_per_gain * gain)
        )


# A rotated unknown object resembles a known one more often than a rescaled one does.
UNIT_CRITERION = _Criterion(gain_margin=1.0, misfit_per_gain=0.4)
UP_CRITERION = _Criterion(gain_margin=1.8, misfit_per_gain=0.3)


def detect_unit(sample: CloudSample, reference: InputReference, unit: str) -> str | None:
    """Find a length unit that fits the training data far better than the assumed one.

    Args:
        sample: The clouds, with radii that were converted from `unit` to meters.
        reference: The descriptors of the training data.
        unit: The assumed unit.

    Returns:
        The better unit, or None.
    """
    reference = reference.extents
    min_size, max_size = reference.size_range
    size = np.median(sample.compute_sizes())
    is_implausible = not min_size / MAX_SIZE_FACTOR < size < max_size * MAX_SIZE_FACTOR
    if not is_implausible and len(sample.points) < MIN_COMPARED_CLOUDS:
        return None
    factors = {name: meters / METERS_PER_UNIT[unit] for name, meters in METERS_PER_UNIT.items()}
    misfits = {unit: reference.compute_misfits(sample)}
    if not is_implausible and np.median(misfits[unit]) < MIN_GAIN:
        return None
    for name, factor in factors.items():
        if name != unit and min_size / 2 < size * factor < max_size * 2:
            misfits[name] = reference.compute_misfits(replace(sample, radii=sample.radii * factor))
    best = _select_best_fit(misfits)
    is_better = is_implausible or UNIT_CRITERION.is_met(misfits[best], misfits[unit])
    return best if best != unit and is_better else None


def detect_up_axis(sample: CloudSample, reference: InputReference, up: str) -> str | None:
    """Find an up axis that fits the training data far better than the assumed one.

    Args:
        sample: The clouds, which were rotated to z-up under the assumption `up`.
        reference: The descriptors of the training data.
        up: The assumed up axis.

    Returns:
        The better axis in the files' coordinates, or None. Its sign is the less reliable part.
    """
    if not reference.is_upright or up == "any" or len(sample.points) < MIN_COMPARED_CLOUDS:
        return None
    rotations = {axis: TO_Z_UP[up].T @ TO_Z_UP[axis] for axis in SIGNED_AXES}
    aligned_axes = [
        axis for axis in SIGNED_AXES if _is_alignment_axis(sample, reference, rotations[axis])
    ]
    references = reference, reference.extents
    assumed_misfits = [item.compute_misfits(sample) for item in references]
    if not aligned_axes and np.median(assumed_misfits, 1).max() < MIN_GAIN:
        return None
    assumed_alignment = sample.compute_alignments(np.eye(3)).mean()
    better_misfits = {}
    for axis, rotation in rotations.items():
        if sample.compute_alignments(rotation).mean() < assumed_alignment - MAX_ALIGNMENT_LOSS:
            continue
        misfits = [item.compute_misfits(sample, rotation) for item in references]
        is_comparable = np.median(misfits[0] - assumed_misfits[0]) < MAX_MISFIT_INCREASE
        is_far_better = any(map(UP_CRITERION.is_met, misfits, assumed_misfits))
        if is_far_better or (axis in aligned_axes and is_comparable):
            better_misfits[axis] = misfits[0]
    return _select_best_fit(better_misfits) if better_misfits else None


def _select_best_fit(misfits_by_hypothesis: Mapping[str, Array]) -> str:
    return min(misfits_by_hypothesis, key=lambda name: misfits_by_hypothesis[name].mean())


def _is_alignment_axis(sample: CloudSample, reference: InputReference, rotation: Array) -> bool:
    """Return whether the principal axes indicate that `rotation` makes the clouds upright."""
    if len(sample.points) < MIN_ALIGNED_CLOUDS:
        return False
    assumed, alignments = sample.compute_alignments(np.eye(3)), sample.compute_alignments(rotation)
    gains = alignments - assumed
    min_gain = max(MIN_ALIGNMENT_GAIN, MIN_ALIGNMENT_T_SCORE * gains.std() / math.sqrt(len(gains)))
    return bool(
        gains.mean() > min_gain
        and alignments.mean() > MIN_UP_ALIGNMENT
        and assumed.mean() < min(MAX_HORIZONTAL_ALIGNMENT, reference.alignment - MIN_ALIGNMENT_GAIN)
        and _compute_yaw_concentration(sample, rotation) < MAX_YAW_CONCENTRATION
    )


def _compute_yaw_concentration(sample: CloudSample, rotation: Array) -> float:
    """Return 0 for uniformly distributed yaw, and up to 1 for objects that are axis-aligned.

    The mirror plane of axis-aligned objects aligns a horizontal axis as well as the up axis.
    """
    covariances = rotation.T @ sample.covariances @ rotation
    xx, yy, xy = covariances[:, 0, 0], covariances[:, 1, 1], covariances[:, 0, 1]
    doubled_angles = np.arctan2(2 * xy, xx - yy)
    return max(abs(np.exp(1j * order * doubled_angles).mean()) for order in (1, 2))

"""Shape descriptors of a model's training data, with which new inputs are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcda.checkpoint.saved_run import SavedRun
from pcda.datasets.dataset import PointCloudDataset
from pcda.geometry.axes import TO_Z_UP
from pcda.models.size import EXTENT_COUNT, MIN_EXTENT, compute_log_extents

Array = NDArray[Any]
MAX_DESCRIPTOR_POINTS, MAX_CLOUDS_PER_DOMAIN = 128, 400
TANGENT_NEIGHBOR_COUNT, REFERENCE_NEIGHBOR_COUNT = 8, 3
# The difference in each descriptor column that counts as a distance of 1.
DESCRIPTOR_SCALES = np.array([0.5, 0.5, 0.5, 0.5, 0.4, 0.2, 0.25, 0.06, 0.05, 0.05, 0.2])
DISTANCE_OFFSET = 0.1  # keeps distance ratios finite for duplicates of reference clouds
LEGACY_EXTENT_WEIGHT = 2.5  # of the log extents in the OOD detector's embeddings of release 0.2.0


@dataclass(frozen=True)
class CloudSample:
    """A sample of B clouds, from which descriptors are computed.

    Args:
        points: Normalized coordinates in farthest point sampling order, shape `[B, N, 3]`.
        radii: The length that was normalized to 1, shape `[B]`. It is in meters if the model
            receives metric size, and otherwise 1.
    """

    points: Array
    radii: Array

    @classmethod
    def from_dataset(cls, dataset: PointCloudDataset, count: int, num_points: int) -> "CloudSample":
        """Read at most `count` clouds of `dataset`, independently of their labels and order."""
        subset = dataset.drop_labels().sample_subset(count)
        points = dataset.cache.points.read_rows(subset.rows, min(num_points, MAX_DESCRIPTOR_POINTS))
        radii = np.ones(len(subset)) if subset.unit is None else subset.get_metric_radii()
        return cls(points, radii)

    @cached_property
    def covariances(self) -> Array:
        """The covariance matrix of each cloud, shape `[B, 3, 3]`."""
        return _compute_covariances(self.points)

    @cached_property
    def _principal_axes(self) -> Array:
        return np.linalg.eigh(self.covariances).eigenvectors

    def compute_sizes(self) -> Array:
        """Compute each cloud's root mean square radius, shape `[B]`, in the unit of `radii`."""
        return np.sqrt(np.einsum("bii->b", self.covariances)) * self.radii

    def compute_alignments(self, rotation: Array) -> Array:
        """Sum the fourth powers of the cosines between the up axis and each principal axis.

        Args:
            rotation: A matrix `[3, 3]` that right-multiplies the points to make z the up axis.

        Returns:
            Shape `[B]`. It is 1 if the up axis is a principal axis, and 0.6 on average by chance.
        """
        return ((rotation[:, 2] @ self._principal_axes) ** 4).sum(1)

    @cached_property
    def _tangent_covariances(self) -> Array:
        """The covariance of each point's neighborhood, with a trace of 1, shape `[B, N, 3, 3]`."""
        points = torch.from_numpy(self.points)
        neighbor_count = min(TANGENT_NEIGHBOR_COUNT, points.shape[1])
        indices = torch.cdist(points, points).topk(neighbor_count, largest=False).indices.numpy()
        covariances = _compute_covariances(self.points[np.indices(indices.shape)[0], indices])
        return covariances / (np.einsum("...ii", covariances)[..., None, None] + 1e-12)

    def compute_descriptors(self, rotation: Array) -> Array:
        """Compute descriptors that depend on the up axis and the unit, but not on yaw.

        Args:
            rotation: A matrix `[3, 3]` that right-multiplies the points to make z the up axis.

        Returns:
            Shape `[B, 11]`: the four log extents, three moments of the vertical profile, three
            statistics of the surface slope, and the alignment of z with the principal axes.
        """
        points = (self.points - self.points.mean(1, keepdims=True)) @ rotation
        extents = compute_log_extents(torch.from_numpy(points), torch.from_numpy(self.radii))
        up = rotation[:, 2]
        heights = points[..., 2] / np.sqrt(self.covariances @ up @ up + MIN_EXTENT**2)[:, None]
        squared_radii = np.square(points[..., :2]).sum(2)
        squared_radii /= squared_radii.mean(1, keepdims=True)
        slopes = self._tangent_covariances @ up @ up
        columns = [
            (heights**3).mean(1),
            (heights * squared_radii).mean(1),
            (heights**2 * squared_radii).mean(1),
            slopes.mean(1),
            slopes.std(1),
            (slopes * heights).mean(1),
            self.compute_alignments(rotation),
        ]
        return np.column_stack([extents.numpy(), *columns])

    def compute_invariant_descriptors(self) -> Array:
        """Compute the log standard deviations `[B, 3]` along the principal axes, in order."""
        variances = np.linalg.eigvalsh(self.covariances)
        return np.log(variances + MIN_EXTENT**2) / 2 + np.log(self.radii)[:, None]


def _compute_covariances(points: Array) -> Array:
    centered = points - points.mean(-2, keepdims=True)
    return centered.swapaxes(-1, -2) @ centered / points.shape[-2]


@dataclass(frozen=True)
class InputReference:
    """The descriptors of training clouds.

    Args:
        descriptors: Shape `[M, 11]` for upright objects, or `[M, 4]` if only the log extents are
            known. For objects in arbitrary orientation, the invariant descriptors `[M, 3]`.
        alignment: The mean alignment of the up axis in the domain that new inputs resemble, or 1
            if it is unknown.
        has_scenes: Whether the training clouds consist of many separate components themselves.
    """

    descriptors: Array
    alignment: float = 1.0
    has_scenes: bool = False

    @classmethod
    def from_samples(cls, samples: list[CloudSample], is_upright: bool) -> "InputReference":
        """Build the reference from a sample of each domain. The last one sets `alignment`."""
        if not is_upright:
            return cls(np.vstack([sample.compute_invariant_descriptors() for sample in samples]))
        descriptors = [sample.compute_descriptors(np.eye(3)) for sample in samples]
        return cls(np.vstack(descriptors), float(samples[-1].compute_alignments(np.eye(3)).mean()))

    @classmethod
    def from_run(cls, run: SavedRun) -> "InputReference | None":
        """Read a checkpoint's reference, or return None if it has none.

        A checkpoint of release 0.2.0 has only the log extents in its OOD detector.
        """
        if state := run.input_reference:
            return cls(
                state["descriptors"].double().numpy(), state["alignment"], state["has_scenes"]
            )
        if not (detector_state := run.calibration.get("novelty")):
            return None
        extents = detector_state["known"][:, -EXTENT_COUNT:].double().numpy() / LEGACY_EXTENT_WEIGHT
        extents = np.random.default_rng(0).permutation(extents)[: 2 * MAX_CLOUDS_PER_DOMAIN]
        return cls(np.sort(extents[:, 1:]) if run.target_up == "any" else extents)

    def get_state(self) -> Mapping[str, Any]:
        """Return the checkpoint's entry `meta.input_reference`."""
        descriptors = torch.from_numpy(self.descriptors).half()
        return {
            "descriptors": descriptors,
            "alignment": self.alignment,
            "has_scenes": self.has_scenes,
        }

    @property
    def is_upright(self) -> bool:
        """Whether the training objects have an up axis."""
        return self.descriptors.shape[1] >= EXTENT_COUNT

    @cached_property
    def extents(self) -> "InputReference":
        """The reference with only its log extents, which depend least on the sensor."""
        return replace(self, descriptors=self.descriptors[:, :EXTENT_COUNT])

    @cached_property
    def size_range(self) -> tuple[float, float]:
        """The minimum and maximum root mean square radius of the reference clouds."""
        log_deviations = (
            self.descriptors[:, 1:EXTENT_COUNT] if self.is_upright else self.descriptors
        )
        sizes = np.linalg.norm(np.exp(log_deviations), axis=1)
        return float(sizes.min()), float(sizes.max())

    def compute_misfits(self, sample: CloudSample, rotation: Array = TO_Z_UP["z"]) -> Array:
        """Measure how far clouds are from the reference.

        Args:
            sample: B clouds.
            rotation: A matrix `[3, 3]` that right-multiplies the points to make z the up axis.

        Returns:
            The log ratio `[B]` of each cloud's nearest neighbor distance to that of a median
            reference cloud. It is about 0 for clouds from the training distribution.
        """
        if self.is_upright:
            descriptors = sample.compute_descriptors(rotation)
        else:
            descriptors = sample.compute_invariant_descriptors()
        return self._compute_log_distances(descriptors, 0) - self._median_log_distance

    @cached_property
    def _median_log_distance(self) -> float:
        return float(np.median(self._compute_log_distances(self.descriptors, 1)))

    def _compute_log_distances(self, descriptors: Array, skipped_count: int) -> Array:
        """Average the distances to the nearest references, after the first `skipped_count`."""
        count, width = self.descriptors.shape
        queries, references = (
            torch.from_numpy(array[:, :width] / DESCRIPTOR_SCALES[:width])
            for array in (descriptors, self.descriptors)
        )
        neighbor_count = min(count, skipped_count + REFERENCE_NEIGHBOR_COUNT)
        nearest = torch.cdist(queries, references).topk(neighbor_count, largest=False).values
        return np.log(nearest[:, skipped_count:].mean(1).numpy() + DISTANCE_OFFSET)

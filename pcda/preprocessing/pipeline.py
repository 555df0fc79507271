"""The preprocessing pipeline that the dataset cache and the inferencer share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pcda.channels import Channels, EntryName
from pcda.clouds import Clouds
from pcda.geometry.axes import Axis
from pcda.io.raw_cloud import RawCloud
from pcda.preprocessing.normalization import (
    Frame,
    NormalizedCloud,
    PreprocessingMode,
    normalize_cloud,
    sample_clouds,
)
from pcda.utils.workers import CAN_FORK, WorkerPool

MIN_CLOUDS_PER_WORKER = 8

ChannelValues = dict[EntryName, NDArray[np.float32]]


class CloudStatistics(NamedTuple):
    """Statistics of a raw cloud, before sampling.

    Attributes:
        valid_count: The number of rows that hold a measurement.
        invalid_count: The number of rows that are NaN, infinite or zero.
        outlier_count: The number of sampling candidates that were removed as outliers.
        extents: The bounding box size of the candidates, shape `[3]`, in the file's axes and unit.
        unit: The length unit that the file declares, in meters, or None.
    """

    valid_count: int
    invalid_count: int
    outlier_count: int
    extents: NDArray[np.float64]
    unit: float | None


class SamplingCandidates(NamedTuple):
    """The M normalized points from which a cloud is sampled.

    M is bounded and no attribute references the raw cloud, so a batch of large files fits in
    memory.

    Attributes:
        points: Coordinates with z up in the unit ball, shape `[M, 3]`.
        indices: The row of each point in the raw cloud, shape `[M]`.
        frame: The transform from the raw cloud's coordinates to `points`.
        fields: The file's fields that the channels read, shape `[M, F]`.
        parts: Part labels, shape `[M]`, which are -1 if the raw cloud has none.
        statistics: Statistics of the raw cloud.
    """

    points: NDArray[np.float32]
    indices: NDArray[np.int64]
    frame: Frame
    fields: NDArray[np.float32]
    parts: NDArray[Any]
    statistics: CloudStatistics


class PreprocessedCloud(NamedTuple):
    """The N sampled points of a cloud, in farthest point sampling order.

    Attributes:
        points: Coordinates with z up in the unit ball, shape `[N, 3]`.
        indices: The row of each point in the raw cloud, shape `[N]`. The raw cloud of a mesh is
            its surface sample.
        frame: The transform from the raw cloud's coordinates to `points`.
        fields: The file's fields that the channels read, shape `[N, F]`.
        parts: Part labels, shape `[N]`, which are -1 if the raw cloud has none.
        statistics: Statistics of the raw cloud.
        distinct_count: The number of points before a short cloud is padded by repetition.
        channels: Channel values of shape `[N, C]`, by their key in `Clouds`.
    """

    points: NDArray[np.float32]
    indices: NDArray[np.int64]
    frame: Frame
    fields: NDArray[np.float32]
    parts: NDArray[Any]
    statistics: CloudStatistics
    distinct_count: int
    channels: ChannelValues


@dataclass(frozen=True)
class PreprocessingPipeline:
    """Normalize raw clouds, sample them, compute their channels and collate them into a batch.

    `normalize_cloud` takes one cloud, so that the caller can attribute an error to its file and
    release the raw data. `sample_clouds` takes many, because batched sampling is faster. The
    result for a cloud does not depend on the other clouds.

    Args:
        num_points: The number of points N to sample from each cloud.
        mode: The config's `data.preparation`.
        channels: The channels to compute.
        use_workers: Whether slow channels may be computed in forked worker processes.
    """

    num_points: int
    mode: PreprocessingMode
    channels: Channels = field(default_factory=Channels)
    use_workers: bool = False

    def normalize_cloud(self, raw: RawCloud, up: Axis) -> SamplingCandidates:
        """Remove invalid rows and outliers, and normalize the other points to the unit ball.

        Args:
            raw: The cloud in the file's coordinates.
            up: The file's up axis.

        Returns:
            The input of `sample_clouds`.

        Raises:
            PcdaError: If the cloud is degenerate, or a field is not finite.
        """
        cloud = normalize_cloud(raw.points, up, self.mode, self.num_points)
        indices = cloud.indices
        statistics = CloudStatistics(
            valid_count=cloud.valid_count,
            invalid_count=len(raw.points) - cloud.valid_count,
            outlier_count=cloud.outlier_count,
            extents=np.array([np.ptp(raw.points[indices, axis]) for axis in range(3)]),
            unit=raw.unit,
        )
        parts = np.full(len(indices), -1) if raw.parts is None else raw.parts[indices]
        fields = raw.select_channels(indices)
        return SamplingCandidates(cloud.points, indices, cloud.frame, fields, parts, statistics)

    def sample_clouds(self, clouds: Sequence[SamplingCandidates]) -> list[PreprocessedCloud]:
        """Sample `num_points` points of each cloud, and compute their channels.

        Args:
            clouds: Results of `normalize_cloud`.

        Returns:
            One result for each cloud, in order.
        """
        # Index the candidates rather than the raw rows, to gather their fields and parts.
        inputs = []
        for cloud in clouds:
            positions = np.arange(len(cloud.points))
            inputs.append(NormalizedCloud(cloud.points, positions, cloud.frame, len(positions), 0))
        samples = [
            PreprocessedCloud(
                points=sample.points,
                indices=cloud.indices[sample.indices],
                frame=sample.frame,
                fields=cloud.fields[sample.indices],
                parts=cloud.parts[sample.indices],
                statistics=cloud.statistics,
                distinct_count=min(len(cloud.points), self.num_points),
                channels={},
            )
            for cloud, sample in zip(
                clouds, sample_clouds(inputs, self.num_points, self.mode), strict=True
            )
        ]
        channels = self._compute_channels(samples)
        return [
            sample._replace(channels=values)
            for sample, values in zip(samples, channels, strict=True)
        ]

    def collate_clouds(
        self, samples: Sequence[PreprocessedCloud], meters_per_unit: float | None = None
    ) -> Clouds:
        """Stack preprocessed clouds into a batch on the CPU.

        Args:
            samples: B results of `sample_clouds`.
            meters_per_unit: The length unit of the files that declare none, or None to omit
                `size`.

        Returns:
            `points` `[B, N, 3]`, the channel entries `[B, N, C]`, and `size` `[B]`.
        """
        clouds = Clouds(points=torch.from_numpy(np.stack([sample.points for sample in samples])))
        for key in self.channels.widths:
            clouds[key] = torch.from_numpy(np.stack([sample.channels[key] for sample in samples]))
        if meters_per_unit is not None:
            sizes = [
                sample.frame.radius * (sample.statistics.unit or meters_per_unit)
                for sample in samples
            ]
            clouds["size"] = torch.tensor(sizes)
        return clouds

    def _compute_channels(self, samples: Sequence[PreprocessedCloud]) -> list[ChannelValues]:
        """Compute each sample's channels, in up to one process per torch thread."""

        def compute_values(index: int) -> ChannelValues:
            sample = samples[index]
            return self.channels.compute_values(
                sample.points, sample.fields, sample.frame.up, sample.distinct_count
            )

        worker_count = min(torch.get_num_threads(), len(samples) // MIN_CLOUDS_PER_WORKER)
        if not (self.use_workers and CAN_FORK and self.channels.are_slow and worker_count > 1):
            return [compute_values(index) for index in range(len(samples))]
        # The first cloud runs before the fork, so that workers inherit imports and compiled code.
        first = compute_values(0)
        return [first, *WorkerPool(compute_values, range(1, len(samples)), worker_count)]

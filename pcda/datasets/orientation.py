"""Detection of datasets whose objects have no common up axis."""

import torch

from pcda.datasets.catalog import is_catalog
from pcda.datasets.dataset import PointCloudDataset

MIN_CLOUDS, MAX_CLOUDS, POINTS_PER_CLOUD = 30, 1000, 256
# Single views of upright furniture score 0.75, and the camera axis scores 0.68 over random poses.
# Objects of a catalog usually have arbitrary orientation, so their threshold is higher.
UPRIGHT_THRESHOLD, CATALOG_UPRIGHT_THRESHOLD = 0.67, 0.72


def compute_axis_alignments(dataset: PointCloudDataset) -> list[float]:
    """Measure how well each coordinate axis aligns with a principal axis of the clouds.

    Args:
        dataset: The clouds.

    Returns:
        For x, y and z, the sum of the fourth powers of the cosines with a cloud's principal axes,
        averaged over clouds. It is close to 1 for an up axis, and 0.6 for uniform rotations.
    """
    sample = dataset.sample_subset(MAX_CLOUDS)
    points = sample.read_batch(torch.arange(len(sample)), 1)["points"][:, :POINTS_PER_CLOUD]
    centered = points - points.mean(1, keepdim=True)
    principal_axes = torch.linalg.eigh(centered.mT @ centered).eigenvectors
    return principal_axes.pow(4).sum(2).mean(0).tolist()


def has_arbitrary_orientation(target: PointCloudDataset, source: PointCloudDataset) -> bool:
    """Return whether `source` has an up axis and `target` has none.

    The condition on `source` excludes shapes whose principal axes do not indicate an up axis.
    """
    if len(target) < MIN_CLOUDS:
        return False
    threshold = CATALOG_UPRIGHT_THRESHOLD if is_catalog(source) else UPRIGHT_THRESHOLD
    return max(compute_axis_alignments(target)) < threshold < max(compute_axis_alignments(source))

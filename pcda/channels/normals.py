"""The surface normal channel."""

import numpy as np

from pcda.channels.base import Array, Channel, Sample
from pcda.errors import require
from pcda.geometry.axes import TO_Z_UP
from pcda.geometry.normals import find_sorted_neighbors, fit_plane_normals
from pcda.registry import CHANNELS


@CHANNELS.register_module()
class Normals(Channel):
    """Unit normals, which rotate with their cloud.

    Args:
        read: Whether to read the fields `nx`, `ny` and `nz`. Otherwise normals are estimated by
            plane fitting, identically in both domains, and oriented away from the cloud's center.
        k: The number of neighbors to which each plane is fitted.
    """

    width, entry = 3, "normals"

    def __init__(self, read: bool = False, k: int = 12) -> None:
        require(3 <= k <= 64, f"Normals: k must be from 3 to 64, not {k}.")
        self.fields, self.k = ("nx", "ny", "nz") if read else (), k

    def __call__(self, sample: Sample) -> Array:
        if self.fields:
            lengths = np.linalg.norm(sample.fields, axis=1, keepdims=True)
            return sample.fields @ TO_Z_UP[sample.up] / lengths.clip(1e-12)
        points = sample.points
        normals = fit_plane_normals(points[find_sorted_neighbors(points, points, self.k)])
        return np.where((normals * points).sum(1, keepdims=True) < 0, -normals, normals)

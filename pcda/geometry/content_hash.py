"""A locality-sensitive hash that identifies a scan by its points. See docs/formats.md.

A cryptographic hash would change whenever a file format rounds the coordinates. This one samples
the cloud's empirical characteristic function, in units of its standard error. Two independent scans
of one object then differ by about `LEVELS_PER_STANDARD_ERROR` per byte, and two copies by about 0.

Label tables and checkpoints store the hashes, so changing a constant requires a new `HASH_PREFIX`.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

HASH_PREFIX = "v1-"  # It also prevents spreadsheets from parsing a hash as a number.
HASH_PATTERN = re.compile(HASH_PREFIX + "[0-9a-f]{32}")
FREQUENCIES = np.array(  # In radians per root mean square radius.
    [
        [3.1, 0.4, -0.7],
        [-0.5, 3.3, 0.8],
        [0.9, -0.6, 3.2],
        [2.3, 2.6, 1.9],
        [-2.7, 2.1, 2.4],
        [2.2, -2.8, 1.7],
        [2.5, 1.8, -2.9],
        [0.3, 1.2, 1.1],
    ]
)
LEVELS_PER_STANDARD_ERROR = 32
MATCH_TOLERANCE = 6  # The maximum difference of each byte, modulo 256.
# Outliers would dominate the scale, so a point's weight falls from 1 to 0 over this range of median
# distances. With a hard limit, rounding could move a point across it.
OUTLIER_DISTANCES = (5, 10)


def compute_content_hash(points: NDArray[Any]) -> str:
    """Hash a cloud, independently of its row order, origin, unit and unmeasured rows.

    Args:
        points: Raw coordinates, shape `[N, 3]`.

    Returns:
        A hash that must be compared with `find_matching_hashes`, not with `==`.
    """
    points = points[np.isfinite(points).all(1) & points.any(1)].astype(np.float64)
    features = np.zeros(2 * len(FREQUENCIES))
    if len(points):
        distances = np.linalg.norm(points - np.median(points, 0), axis=1)
        weights = np.interp(distances / (np.median(distances) or 1.0), OUTLIER_DISTANCES, (1, 0))
        points -= np.average(points, 0, weights)
        radius = math.sqrt(np.average(np.square(points).sum(1), 0, weights)) or 1.0
        phases = (FREQUENCIES / radius @ points.T).astype(np.float32)
        sums = [function(phases) @ weights for function in (np.cos, np.sin)]
        features = np.concatenate(sums) / math.sqrt(weights.sum())
    levels = np.rint(LEVELS_PER_STANDARD_ERROR * features) % 256
    return HASH_PREFIX + levels.astype(np.uint8).tobytes().hex()


def find_matching_hashes(queries: Sequence[str], references: Sequence[str]) -> list[list[int]]:
    """Find the copies of each of several scans.

    Args:
        queries: The hashes of the scans to look up.
        references: The hashes to search.

    Returns:
        For each query, the increasing indices of the `references` that identify the same scan.
    """
    if not queries or not references:
        return [[] for _ in queries]
    from scipy.spatial import KDTree  # The import is slow.

    tree = KDTree(_decode_hashes(references), boxsize=256)
    return list(tree.query_ball_point(_decode_hashes(queries), MATCH_TOLERANCE, p=math.inf))


def is_same_content(stored_hash: str, content_hash: str) -> bool:
    """Return whether `stored_hash`, which may be any text, matches a scan's `content_hash`."""
    if not HASH_PATTERN.fullmatch(stored_hash):
        return False
    return bool(find_matching_hashes([content_hash], [stored_hash])[0])


def _decode_hashes(hashes: Sequence[str]) -> NDArray[np.uint8]:
    content = b"".join(bytes.fromhex(text.removeprefix(HASH_PREFIX)) for text in hashes)
    return np.frombuffer(content, np.uint8).reshape(len(hashes), -1)

"""The pose error of the benchmarks on depth frames. It does not import pcda."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist

MAX_RELATIVE_ERROR = 0.1  # in units of the diameter
ASYMMETRIC_LABELS = ("ape",)  # These are scored by ADD, and the others by ADD-S.


def compute_diameter(vertices):
    """Return the largest distance between two of `vertices` `[N, 3]`."""
    return pdist(vertices[ConvexHull(vertices).vertices]).max()


def compute_relative_error(rotation, translation, annotation, vertices):
    """Return ADD or ADD-S (Hinterstoisser et al., 2012), divided by the model's diameter.

    `translation` and `vertices` are in millimeters, and `annotation` is in BOP's format.
    """
    predicted = vertices @ rotation.T + translation
    expected = vertices @ np.reshape(annotation["cam_R_m2c"], (3, 3)).T + annotation["cam_t_m2c"]
    if annotation["label"] in ASYMMETRIC_LABELS:
        distances = np.linalg.norm(predicted - expected, axis=1)
    else:
        distances = KDTree(predicted).query(expected)[0]
    return distances.mean() / compute_diameter(vertices)

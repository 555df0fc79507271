"""Inverse distance interpolation from the nearest neighbors."""

import numpy as np
import torch
from sklearn.neighbors import KNeighborsRegressor

from pcda import ops


def test_interpolation_matches_scikit_learn():
    values, support, queries = torch.rand(1, 20, 5), torch.rand(1, 20, 3), torch.rand(1, 50, 3)
    reference = KNeighborsRegressor(3, weights=lambda distance: distance**-2)
    expected = reference.fit(support[0], values[0]).predict(queries[0])
    np.testing.assert_allclose(ops.interpolate(values, support, queries)[0], expected, atol=1e-4)
    np.testing.assert_allclose(ops.interpolate(values, support, support), values, atol=1e-4)

"""Color maps. A color is an RGB triple with components in [0, 1]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

GRAY, RED = (0.55, 0.58, 0.62), (0.85, 0.15, 0.15)
TAB20_GRAY_INDEX = 7


def get_part_colors(labels: NDArray[Any]) -> NDArray[Any]:
    """Map labels to a categorical palette, whose saturated colors come first.

    Args:
        labels: Integer part or class labels, shape `[...]`. Negative labels map to gray.

    Returns:
        Colors, shape `[..., 3]`.
    """
    from matplotlib import colormaps  # A top-level import would delay `pcda predict`.

    color_pairs = colormaps["tab20"](np.arange(20))[:, :3].reshape(10, 2, 3)
    saturated, pale = np.delete(color_pairs, TAB20_GRAY_INDEX, 0).swapaxes(0, 1)
    palette = np.concatenate([saturated, pale, colormaps["tab20b"](np.arange(20))[:, :3]])
    return np.where(labels[..., None] < 0, GRAY, palette[labels % len(palette)])


def get_mask_colors(mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Map a boolean mask to colors.

    Args:
        mask: Shape `[...]`.

    Returns:
        Red where `mask` is true and gray elsewhere, shape `[..., 3]`.
    """
    return np.where(mask[..., None], RED, GRAY)

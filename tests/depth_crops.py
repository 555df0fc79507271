"""A depth crop whose object mask is known."""

import numpy as np
from scipy import ndimage


def render_ball_with_rod(rod_slope=0.0, resolution=100):
    """Return a crop with a dilated mask on a tilted table, and the masks of its object and rod."""
    x, y = np.meshgrid(*[np.linspace(-0.12, 0.12, resolution)] * 2)
    is_ball = x**2 + y**2 < 0.04**2
    is_rod = ~is_ball & (np.abs(y) < 0.003) & (x > 0) & (x < 0.11)
    depths = 0.75 - 1.5 * y
    depths[is_ball] = 0.6 - np.sqrt(0.04**2 - x[is_ball] ** 2 - y[is_ball] ** 2)
    depths[is_rod] = 0.6 + rod_slope * (x[is_rod] - 0.04)
    mask = ndimage.binary_dilation(is_ball) | is_rod
    points = np.stack([x / 0.6, y / 0.6, np.ones_like(x)], -1) * depths[..., None]
    return points[mask], (is_ball | is_rod)[mask], is_rod[mask]

"""LiDAR scan lines, compared with the beam grid on a wall."""

import pytest
import torch

from pcda.errors import PcdaError
from pcda.simulation import ScanLines


def scan_wall(severity, kept_count=20000):
    """Return a 2 x 2 wall that faces the sensor, and the mask of its points that remain."""
    points = (torch.rand(1, 20000, 3) * 2 - 1) * torch.tensor([0, 1, 1])
    clouds = {
        "points": points,
        "kept": torch.arange(20000)[None] < kept_count,
        "azimuth": torch.zeros(1),
        "elevation": torch.zeros(1),
    }
    return points[0], ScanLines(0.1, 0.2, 2)(clouds, torch.tensor([[severity]]))["kept"][0]


@pytest.mark.parametrize(("severity", "spacing"), [(0.0, 0.1), (1.0, 0.2)])
def test_points_form_lines_whose_density_falls_with_the_squared_range(severity, spacing):
    points, kept = scan_wall(severity)
    assert int(kept.sum()) == pytest.approx(4 / (spacing * spacing / 2), rel=0.11)
    gaps = points[kept, 2].sort().values.diff()
    line_gaps = gaps[gaps > spacing / 5]
    assert len(line_gaps) == pytest.approx(2 / spacing, abs=1)
    assert (line_gaps > 0.6 * spacing).all() and (line_gaps <= spacing).all()


def test_removed_points_do_not_return_or_hide_other_points():
    _, kept = scan_wall(1.0, kept_count=5000)
    assert not kept[5000:].any() and kept.sum() > 170


def test_sparse_cloud_is_unchanged():
    assert scan_wall(1.0, kept_count=15)[1].sum() == 15


def test_invalid_spacing_is_refused():
    with pytest.raises(PcdaError, match="min_spacing=0"):
        ScanLines(min_spacing=0)

"""The sampling pattern of a spinning LiDAR."""

import math

import torch
from torch import Tensor

from pcda.clouds import Clouds
from pcda.errors import require
from pcda.registry import DEGRADATIONS
from pcda.simulation.sensor import MIN_KEPT_POINTS, project_to_sensor
from pcda.transforms.base import Changes, Degradation, format_length

MAX_LINE_OFFSET = 0.2  # of a point from its scan line, in line spacings
GRID_SIDE = 128  # Cell indices wrap around, so cells this far apart share one point.


@DEGRADATIONS.register_module()
class ScanLines(Degradation):
    """Keep one point for each beam of a LiDAR, on horizontal scan lines.

    The severity is the range. The spacing of the lines and of the beams along them is proportional
    to it, so the density falls with its square.

    Args:
        min_spacing: The distance between lines at severity 0, in object radii.
        max_spacing: The distance between lines at severity 1, in object radii.
        aspect_ratio: The distance between lines, relative to that between the beams of a line.
    """

    def __init__(
        self, min_spacing: float = 0.06, max_spacing: float = 0.36, aspect_ratio: float = 3.0
    ) -> None:
        require(
            0 < min_spacing <= max_spacing and aspect_ratio > 0,
            "ScanLines needs 0 < min_spacing <= max_spacing and aspect_ratio > 0, but "
            f"{min_spacing=}, {max_spacing=} and {aspect_ratio=}.",
        )
        self.min_spacing, self.max_spacing = min_spacing, max_spacing
        self.aspect_ratio = aspect_ratio

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        spacing = self.min_spacing * (self.max_spacing / self.min_spacing) ** strength
        _, horizontal, vertical = project_to_sensor(clouds).unbind(2)
        rows = vertical / spacing + torch.rand_like(spacing)
        columns = horizontal * self.aspect_ratio / spacing
        cells = (rows.round() % GRID_SIDE * GRID_SIDE + columns.floor() % GRID_SIDE).long()
        offsets = (rows - rows.round()).abs().masked_fill(~clouds["kept"], math.inf)
        min_offsets = offsets.new_full((len(offsets), GRID_SIDE**2), MAX_LINE_OFFSET)
        min_offsets.scatter_reduce_(1, cells, offsets, "amin")
        is_hit = offsets == min_offsets.gather(1, cells)
        has_enough_points = is_hit.sum(1, keepdim=True) >= MIN_KEPT_POINTS
        return {"kept": is_hit.where(has_enough_points, clouds["kept"])}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        spacing = self.min_spacing * (self.max_spacing / self.min_spacing) ** severity
        return f"scan lines {format_length(spacing, radius)} apart"

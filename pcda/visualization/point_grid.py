"""Plot point clouds in a grid of orthographic views, without requiring a display."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pcda.errors import wrap_errors
from pcda.utils.outputs import write_output
from pcda.visualization.colors import get_part_colors

PNG_SIGNATURE = "Drawn by pcda"  # Image metadata that identifies an earlier output.
YAW, PITCH = np.radians(30), np.radians(20)
# The rows are the camera's right, up and backward axes, in world coordinates.
VIEW_MATRIX = np.array(
    [
        [np.cos(YAW), np.sin(YAW), 0],
        [-np.sin(YAW) * np.sin(PITCH), np.cos(YAW) * np.sin(PITCH), np.cos(PITCH)],
        [np.sin(YAW) * np.cos(PITCH), -np.cos(YAW) * np.cos(PITCH), np.sin(PITCH)],
    ]
)


class Panel(NamedTuple):
    """One point cloud of the grid.

    Attributes:
        points: Z-up coordinates in the unit ball, shape `[N, 3]`.
        colors: RGB values in [0, 1], shape `[N, 3]`. None colors the points by height.
        title: The text above the panel.
    """

    points: NDArray[Any]
    colors: NDArray[Any] | None = None
    title: str = ""


def plot_point_grid(
    rows: Mapping[str, Sequence[Panel]], part_names: Sequence[str] = (), panel_inches: float = 2.0
) -> Figure:
    """Plot rows of point clouds.

    Args:
        rows: The panels of each row, by row title.
        part_names: Legend entries, in the order of `get_part_colors`. If empty, there is no legend.
        panel_inches: The width and height of a panel.

    Returns:
        A figure with one subplot per panel.
    """
    column_count = max(len(panels) for panels in rows.values())
    width = column_count * panel_inches + 0.4
    height = len(rows) * panel_inches + (0.4 if part_names else 0)
    figure = Figure((width, height), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False)
    for axes in grid.flat:
        axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), xticks=[], yticks=[], aspect="equal")
        axes.set_frame_on(False)
    for row_axes, (row_title, panels) in zip(grid, rows.items(), strict=True):
        row_axes[0].set_ylabel(row_title, parse_math=False)
        for axes, panel in zip(row_axes, panels, strict=False):
            _plot_panel(axes, panel, panel_inches)
    if part_names:
        patches = [Patch(color=color) for color in get_part_colors(np.arange(len(part_names)))]
        figure.legend(patches, part_names, loc="outside lower center", ncols=10, frameon=False)
    return figure


def _plot_panel(axes: Axes, panel: Panel, panel_inches: float) -> None:
    """Draw the points from back to front, with brightness as a depth cue."""
    points, colors, title = panel
    x, y, depth = VIEW_MATRIX @ points.T
    if colors is None:
        colors = colormaps["viridis"]((points[:, 2] + 1) / 2)[:, :3]
    order = depth.argsort()
    brightness = np.clip(0.85 + 0.25 * depth[:, None], 0, 1)
    marker_size = np.clip(900 * panel_inches**2 / len(points), 0.3, 2.5 * panel_inches)
    axes.scatter(x[order], y[order], marker_size, (colors * brightness)[order], linewidths=0)
    axes.set_title(title, fontsize=8, parse_math=False)


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    """Write a figure as an image file.

    Args:
        figure: The figure.
        path: The output path. Its suffix selects the format, which defaults to PNG.
        overwrite: Whether to replace an existing file without a backup.
    """
    image_format = path.suffix[1:].lower() or "png"
    options: dict[str, Any] = {}
    if image_format in ("jpg", "jpeg"):
        options["pil_kwargs"] = {"comment": PNG_SIGNATURE}
    elif image_format in ("png", "svg"):
        options["metadata"] = {"Description": PNG_SIGNATURE}
    buffer = io.BytesIO()
    with wrap_errors(f"Cannot render {path}"):
        figure.savefig(buffer, format=image_format, dpi=110, **options)
    write_output(path, buffer.getvalue(), PNG_SIGNATURE.encode(), overwrite)

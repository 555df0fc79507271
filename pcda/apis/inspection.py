"""Summarize datasets and display single files, for `pcda inspect` and `pcda show`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from numpy.typing import NDArray
from tabulate import tabulate

from pcda.apis.data_checks import check_target, check_target_against_source
from pcda.datasets import PointCloudDataset, Scenario
from pcda.datasets.dataset import get_label_names
from pcda.datasets.domain import SPLITS
from pcda.datasets.orientation import has_arbitrary_orientation
from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.io.readers import Columns, Shape, read_shape
from pcda.io.readers.names import COLOR_FIELDS
from pcda.preprocessing.normalization import normalize_cloud
from pcda.registry import call_with_options
from pcda.simulation.depth_camera import import_open3d
from pcda.utils.logging import print_log
from pcda.visualization.point_grid import Panel, plot_point_grid, save_figure

SAMPLES_PER_DOMAIN = 8
MAX_PLOTTED_POINTS = 50_000


def inspect_data(cfg: Config, output_path: Path, overwrite: bool = False) -> None:
    """Print class counts, point counts and extents of each domain, and plot samples of it.

    Args:
        cfg: A config whose `data` sets the source, the target or both.
        output_path: The image path.
        overwrite: Whether to replace an existing image without a backup.

    Raises:
        PcdaError: After the image is written, if the target contains scenes, or if another up axis
            than the default matches the source far better.
    """
    scenario = call_with_options(Scenario, cfg.data, "data")
    roles = [role for role in ("source", "target") if getattr(scenario, role)]
    require(roles, "pcda inspect requires --source, --target or both.")
    datasets = scenario.check_layout(scenario.load_datasets(roles))
    rows = {}
    for role, dataset in datasets.items():
        up = scenario.build_domain(role).up
        title = f"{role}, arbitrary orientation" if up == "any" else f"{role}, {up} up"
        print_log(
            f"\n{title}: {len(dataset):,} clouds in {getattr(scenario, role)}\n\n"
            f"{_format_class_counts(dataset)}\n\n{_format_size_ranges(dataset)}"
        )
        rows[title] = _build_sample_panels(dataset)
    save_figure(plot_point_grid(rows), output_path, overwrite)
    print_log(
        f"\nWrote {output_path}. If its objects are not upright, set --source-up or --target-up."
    )
    if len(datasets) == 2:
        _compare_domains(scenario, datasets["source"], datasets["target"])
    elif "target" in datasets:
        check_target(scenario, datasets["target"], None, (), "the source")


def _compare_domains(
    scenario: Scenario, source: PointCloudDataset, target: PointCloudDataset
) -> None:
    is_upright = scenario.target_up != "any"
    if not scenario.target_up and has_arbitrary_orientation(target, source):
        print_log("The target objects have arbitrary orientations. Give --target-up any.")
        is_upright = False
    check_target_against_source(scenario, source, target, is_upright)


def _format_class_counts(dataset: PointCloudDataset) -> str:
    cache = dataset.cache
    counts = Counter(
        (name, cache.entries[row].split)
        for row in dataset.rows
        for name in get_label_names(cache, row) or ["(unlabelled)"]
    )
    splits = [split for split in SPLITS if len(dataset.select_splits(split))]
    names = sorted({name for name, _ in counts})
    table = [[name, *(counts[name, split] for split in splits)] for name in names]
    first_header = "class" if cache.parts is None else "clouds with part"
    return tabulate(table, [first_header, *splits], disable_numparse=[0])


def _format_size_ranges(dataset: PointCloudDataset) -> str:
    percentiles = [0, 50, 100]
    point_counts = np.percentile(dataset.cache.sizes, percentiles)
    axis_extents = np.percentile(dataset.cache.extents, percentiles, 0).T
    table = [["points", *(f"{count:,.0f}" for count in point_counts)]]
    for axis, extents in zip("xyz", axis_extents, strict=True):
        table.append([f"extent in {axis}", *(f"{extent:.5g}" for extent in extents)])
    return tabulate(table, ["", "min", "median", "max"], disable_numparse=True)


def _build_sample_panels(dataset: PointCloudDataset) -> list[Panel]:
    """Sample at regular intervals of the sorted files, which spans the classes."""
    midpoints = (np.arange(SAMPLES_PER_DOMAIN) + 0.5) * len(dataset) / SAMPLES_PER_DOMAIN
    indices = np.unique(midpoints.astype(int))
    clouds = dataset.read_batch(torch.from_numpy(indices), 1)["points"].numpy()
    panels = []
    for points, row in zip(clouds, dataset.rows[indices], strict=True):
        sample = dataset.cache.entries[row]
        panels.append(Panel(points, title=sample.label or Path(sample.name).name[-24:]))
    return panels


def show_file(
    file: Path, up: Axis, output_path: Path | None, overwrite: bool = False, columns: Columns = None
) -> None:
    """Display a point cloud or mesh in an Open3D window, or write three views of it as an image.

    Args:
        file: The input file.
        up: The up axis of the file.
        output_path: The image path. None opens a window, or writes `<file name>.png` in the
            working directory if there is no display.
        overwrite: Whether to replace an existing image without a backup.
        columns: The column names of a text file or array.
    """
    try:
        shape = read_shape(file, columns)
        points, point_indices, *_ = normalize_cloud(shape.to_raw_cloud().points, up)
    except PcdaError as error:
        raise PcdaError(f"{file}: {error}") from error
    display_points(points, _read_colors(shape, point_indices), file, output_path, overwrite)


def display_points(
    points: NDArray[Any],
    colors: NDArray[Any] | None,
    file: Path,
    output_path: Path | None,
    overwrite: bool,
) -> None:
    """Display z-up `points` `[N, 3]` in the unit ball with RGB `colors`, as `show_file` does."""
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if has_display and not output_path:
        _open_viewer(points, colors, file.name)
        return
    output_path = output_path or Path(f"{file.name}.png")
    figure = plot_point_grid({file.name[-30:]: _build_yaw_views(points, colors)}, panel_inches=4)
    save_figure(figure, output_path, overwrite)
    print_log(f"Wrote {output_path}")


def _read_colors(shape: Shape, point_indices: NDArray[Any]) -> NDArray[Any] | None:
    """Return RGB values in [0, 1], shape `[N, 3]`, or None for a mesh or an uncolored cloud."""
    if shape.faces is not None or not set(COLOR_FIELDS) <= set(shape.fields):
        return None
    colors = np.column_stack([shape.fields[name] for name in COLOR_FIELDS])[point_indices]
    if colors.dtype.kind != "f" or colors.max() > 1:
        return colors / max(255, colors.max())
    return colors


def _open_viewer(points: NDArray[Any], colors: NDArray[Any] | None, title: str) -> None:
    open3d = import_open3d()
    y_up_points = points @ TO_Z_UP["y"].T
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(y_up_points))
    if colors is not None:
        cloud.colors = open3d.utility.Vector3dVector(colors)
    open3d.visualization.draw_geometries([cloud], window_name=title, width=1000, height=800)


def _build_yaw_views(points: NDArray[Any], colors: NDArray[Any] | None) -> list[Panel]:
    """Return panels of a random subsample, rotated about z by 0, 90 and 180 degrees."""
    indices = np.random.default_rng(0).permutation(len(points))[:MAX_PLOTTED_POINTS]
    points = points[indices]
    colors = None if colors is None else colors[indices]
    panels = []
    for _ in range(3):
        panels.append(Panel(points, colors))
        points = points[:, [1, 0, 2]] * np.array([-1, 1, 1], np.float32)
    return panels

"""Depth-buffer visibility tests for an orthographic camera."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcda.geometry.rotations import rotate_in_plane

DEPTH_MARGIN = 0.03  # the depth tolerance within which points belong to one surface
IMAGE_HALF_WIDTH = 1.5  # of a fixed-cell depth buffer; above 1 to fit augmented clouds


def transform_to_camera_frame(points: Tensor, azimuths: Tensor, elevations: Tensor) -> Tensor:
    """Rotate clouds into the frame of a camera that points at the origin.

    Args:
        points: Coordinates with z up, shape `[B, N, 3]`.
        azimuths: Camera azimuths in radians, shape `[B]`.
        elevations: Camera elevations in radians, shape `[B]`.

    Returns:
        Each point's depth, horizontal and vertical image coordinate, shape `[B, N, 3]`.
    """
    # Each coordinate is contiguous here and in the result, which lets a CPU vectorize over it.
    x, y, z = points.mT.contiguous().unbind(1)
    forward, horizontal = rotate_in_plane(x, y, azimuths)
    vertical, depth = rotate_in_plane(z, forward, -elevations)
    return torch.stack([depth, horizontal, vertical], 1).mT


def _render_depth_buffer(
    camera_points: Tensor, resolution: int, cell_size: float
) -> tuple[Tensor, Tensor]:
    """Return the minimum depth per pixel `[B, resolution**2]` and pixel indices `[B, N]`."""
    depth, horizontal, vertical = camera_points.unbind(2)
    rows, columns = (
        (axis / cell_size + resolution / 2).long().clamp(0, resolution - 1)
        for axis in (vertical, horizontal)
    )
    pixels = rows * resolution + columns
    depth_buffer = depth.new_full((len(camera_points), resolution * resolution), math.inf)
    return depth_buffer.scatter_reduce_(1, pixels, depth, "amin"), pixels


def compute_frontmost_mask(camera_points: Tensor, cell_size: float) -> Tensor:
    """Select the point of minimum depth in each cell of an image grid.

    Args:
        camera_points: Coordinates in the camera frame, shape `[B, N, 3]`.
        cell_size: The side length of a grid cell.

    Returns:
        A mask of shape `[B, N]`.
    """
    depth_buffer, pixels = _render_depth_buffer(
        camera_points, 2 * math.ceil(IMAGE_HALF_WIDTH / cell_size), cell_size
    )
    return camera_points[..., 0] <= depth_buffer.gather(1, pixels)


def _select_resolution(camera_points: Tensor) -> int:
    """Return an image width at which a surface of N points leaves few 3 x 3 windows empty."""
    return max(4, round(1.4 * math.sqrt(camera_points.shape[1])))


def _compute_window_minima(images: Tensor) -> Tensor:
    """Apply a 3 x 3 minimum filter without padding to images `[B, H, W]`."""
    for _ in range(2):  # rows, then columns
        images = images[:, :-2].minimum(images[:, 1:-1]).minimum(images[:, 2:]).mT
    return images


def compute_depth_slopes(camera_points: Tensor) -> Tensor:
    """Estimate the surface slope relative to the image plane at each point.

    Args:
        camera_points: Coordinates in the camera frame and in the unit ball, shape `[B, N, 3]`.

    Returns:
        Each point's depth minus the minimum in its 3 x 3 window, in pixel widths, shape `[B, N]`.
    """
    resolution = _select_resolution(camera_points)
    depth_buffer, pixels = _render_depth_buffer(camera_points, resolution, 2 / resolution)
    min_depths = _compute_window_minima(
        functional.pad(depth_buffer.view(-1, resolution, resolution), (1, 1, 1, 1), value=math.inf)
    )
    return (camera_points[..., 0] - min_depths.flatten(1).gather(1, pixels)) * resolution / 2


def compute_visibility_mask(camera_points: Tensor, margin: float = DEPTH_MARGIN) -> Tensor:
    """Select the points that no surface occludes.

    A point is occluded if each of the four 3 x 3 windows that meet at its pixel has a smaller
    depth. A sloping surface has smaller depths on one side only, so it does not occlude itself.

    Args:
        camera_points: Coordinates in the camera frame and in the unit ball, shape `[B, N, 3]`.
        margin: The depth tolerance within which points belong to one surface.

    Returns:
        A mask of shape `[B, N]`.
    """
    resolution = _select_resolution(camera_points)
    depth_buffer, pixels = _render_depth_buffer(camera_points, resolution, 2 / resolution)
    depth_buffer = functional.pad(
        depth_buffer.view(-1, resolution, resolution), (2, 2, 2, 2), value=math.inf
    )
    depth_buffer = _compute_window_minima(depth_buffer)
    for _ in range(2):
        depth_buffer = torch.maximum(depth_buffer[:, :-2], depth_buffer[:, 2:]).mT
    return camera_points[..., 0] <= depth_buffer.flatten(1).gather(1, pixels) + margin

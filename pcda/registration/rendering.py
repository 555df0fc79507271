"""Z-buffer visibility of surfels (surface points with normals)."""

import math

import numpy as np

from pcda.registration.jit import Array, compile_kernel

MAX_IMAGE_SIZE = 1024
# A surfel this many pixels behind the z-buffer is hidden, whatever the slope of the occluder.
MAX_DEPTH_GAP = 8.0


@compile_kernel
def render_surfels(surfels: Array, camera_to_model: Array, pixel_size: float, bias: float) -> Array:
    """Splat surfels into a perspective z-buffer, and return which of them the camera sees.

    Args:
        surfels: Positions and unit normals in model coordinates, shape `[N, 6]`.
        camera_to_model: The pose of a camera that looks along its +z axis, shape `[4, 4]`.
        pixel_size: The pixel size at the model's origin. A splat covers 3 x 3 pixels.
        bias: The distance behind the occluder's tangent plane at which a surfel is hidden.

    Returns:
        The cosine between each normal and the direction to the camera, shape `[N]`. It is
        negative for a back-facing surfel, and 0 for a hidden one.
    """
    count, pose = len(surfels), camera_to_model
    cosines = np.zeros(count, np.float32)
    projected = np.zeros((count, 3), np.float32)  # column, row, distance
    focal_length = math.sqrt(pose[0, 3] ** 2 + pose[1, 3] ** 2 + pose[2, 3] ** 2) / pixel_size
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for i in range(count):
        x, y, z = surfels[i, 0] - pose[0, 3], surfels[i, 1] - pose[1, 3], surfels[i, 2] - pose[2, 3]
        depth = x * pose[0, 2] + y * pose[1, 2] + z * pose[2, 2]
        if depth <= pixel_size:
            continue
        column = (x * pose[0, 0] + y * pose[1, 0] + z * pose[2, 0]) * focal_length / depth
        row = (x * pose[0, 1] + y * pose[1, 1] + z * pose[2, 1]) * focal_length / depth
        distance = math.sqrt(x * x + y * y + z * z)
        projected[i, 0], projected[i, 1], projected[i, 2] = column, row, distance
        cosines[i] = -(x * surfels[i, 3] + y * surfels[i, 4] + z * surfels[i, 5]) / distance
        left, right = min(left, column), max(right, column)
        top, bottom = min(top, row), max(bottom, row)
    if left > right:
        return cosines

    zoom = min(1.0, MAX_IMAGE_SIZE / (max(right - left, bottom - top) + 1))
    width, height = int((right - left) * zoom) + 4, int((bottom - top) * zoom) + 4
    # The distance is in the high bits and the surfel index in the low bits, so min() sorts both.
    z_buffer = np.full(width * height, 2**62, np.int64)
    pixels = np.zeros(count, np.int64)
    for i in range(count):
        if cosines[i] != 0:
            pixels[i] = (int((projected[i, 1] - top) * zoom) + 1) * width
            pixels[i] += int((projected[i, 0] - left) * zoom) + 1
            key = (int(projected[i, 2] / pixel_size * 16) << 24) + i
            for start in (pixels[i] - width - 1, pixels[i] - 1, pixels[i] + width - 1):
                for offset in range(3):
                    z_buffer[start + offset] = min(z_buffer[start + offset], key)

    visible_cosines = np.zeros(count, np.float32)
    for i in range(count):
        if cosines[i] != 0:
            front = z_buffer[pixels[i]] & (2**24 - 1)
            plane_gap = 0.0
            for axis in range(3):
                plane_gap += (surfels[front, axis] - surfels[i, axis]) * surfels[front, 3 + axis]
            plane_gap *= math.copysign(1.0, cosines[front])
            depth_gap = projected[i, 2] - projected[front, 2]
            if plane_gap < bias and depth_gap < MAX_DEPTH_GAP * pixel_size:
                visible_cosines[i] = cosines[i]
    return visible_cosines

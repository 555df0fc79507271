"""Ray-cast depth scans of meshes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.io.readers import Shape
from pcda.utils.extras import import_extra

CAMERA_DISTANCE = 2.5  # object radii
FIELD_OF_VIEW = 50  # degrees; contains the entire object at that distance
ELEVATION_RANGE = (10, 45)  # degrees


def import_open3d() -> Any:
    """Import Open3D, or raise a `PcdaError` that names its system dependencies."""
    try:
        return import_extra("open3d", "This command")
    except (ImportError, OSError) as error:
        raise PcdaError(
            f"Open3D cannot be loaded ({error}). On Debian or Ubuntu it needs: "
            "apt install libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1"
        ) from error


@dataclass(frozen=True)
class DepthCamera:
    """A pinhole depth camera that scans a mesh from random viewpoints.

    Args:
        views: The number of scans of each mesh.
        pixels: The width and height of the depth image.
        noise: The standard deviation of Gaussian noise along the rays, in object radii.
        up: The mesh's up axis. With "any", viewpoints cover the sphere, and each scan is rotated
            at random.
        seed: The random seed.
    """

    views: int = 1
    pixels: int = 128
    noise: float = 0.005
    up: Axis = "z"
    seed: int = 0

    def __post_init__(self) -> None:
        require(0 < self.views <= 1000, f"--views must be from 1 to 1000, not {self.views}.")
        require(8 <= self.pixels <= 4096, f"--pixels must be from 8 to 4096, not {self.pixels}.")
        require(0 <= self.noise < 1, f"--noise must be at least 0 and below 1, not {self.noise}.")
        require(self.seed >= 0, f"--seed must be at least 0, not {self.seed}.")

    def render_scans(self, mesh: Shape, name: str) -> Iterator[NDArray[np.float64]]:
        """Render `views` scans of a mesh.

        Args:
            mesh: A shape with faces.
            name: A name that, with `seed`, determines the viewpoints and the noise.

        Yields:
            Points in the mesh's coordinates, rotated at random if `up` is "any", shape `[n, 3]`.
        """
        require(mesh.faces is not None, "The file has no faces, but scanning requires a mesh.")
        from scipy.spatial.transform import Rotation

        open3d, surface = import_open3d(), mesh.to_raw_cloud().points
        center = (surface.min(0) + surface.max(0)) / 2
        matrix = TO_Z_UP[self.up] / np.linalg.norm(surface - center, axis=1).max()
        scene = open3d.t.geometry.RaycastingScene()
        vertices = ((mesh.points - center) @ matrix).astype(np.float32)
        scene.add_triangles(vertices, np.ascontiguousarray(mesh.faces, np.uint32))
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        for _ in range(self.views):
            azimuth, elevation = np.radians([rng.uniform(0, 360), rng.uniform(*ELEVATION_RANGE)])
            if self.up == "any":
                elevation = np.arcsin(rng.uniform(-0.9999, 0.9999))
            camera_position = (
                CAMERA_DISTANCE
                * np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)])
                * np.cos(elevation)
            )
            rays = scene.create_rays_pinhole(
                FIELD_OF_VIEW,
                [0, 0, 0],
                camera_position.tolist(),
                [0, 0, 1],
                self.pixels,
                self.pixels,
            )
            depths = scene.cast_rays(rays)["t_hit"].numpy().ravel()
            hit = np.isfinite(depths)
            require(
                hit.sum() > 2,
                f"Only {hit.sum()} camera rays hit the mesh with --pixels {self.pixels}. "
                "Increase --pixels.",
            )
            directions = rays.numpy().reshape(-1, 6)[hit, 3:]
            noise = rng.normal(0, self.noise, hit.sum()) / np.linalg.norm(directions, axis=1)
            points = camera_position + directions * (depths[hit] + noise)[:, None]
            if self.up == "any":
                points = Rotation.random(None, rng).apply(points)
            yield points @ np.linalg.inv(matrix) + center

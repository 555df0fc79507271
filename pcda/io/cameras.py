"""Depth camera intrinsics, and the files that store them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcda.errors import PcdaError, require, wrap_errors

DISTORTION_MODELS = ("plumb_bob", "rational_polynomial")
UNDISTORTION_ITERATIONS = 8
FORMATS_HINT = (
    "Expected a BOP camera.json or scene_camera.json, Open3D's intrinsics, or ROS's camera_info."
)


@dataclass(frozen=True)
class Camera:
    """A pinhole camera, whose frame has x right, y down and z forward.

    Attributes:
        fx: The horizontal focal length, in pixels.
        fy: The vertical focal length, in pixels.
        cx: The column of the principal point.
        cy: The row of the principal point.
        width: The image width that the intrinsics are valid for, if it is known.
        height: The image height, likewise.
        depth_scale: The factor that converts a stored depth value to millimeters, as in BOP.
        distortion: OpenCV's distortion coefficients, or an empty tuple for a rectified image.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    width: int | None = None
    height: int | None = None
    depth_scale: float = 1.0
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("fx", "fy", "depth_scale"):
            value = getattr(self, name)
            require(0 < value < math.inf, f"The camera's {name} must be positive, not {value}.")
        require(
            np.isfinite([self.cx, self.cy, *self.distortion]).all(),
            f"The camera's cx, cy and distortion must be finite, not {self.cx}, {self.cy} and "
            f"{self.distortion}.",
        )

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, **options: Any) -> "Camera":
        """Build a camera from an intrinsic matrix.

        Args:
            matrix: `[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]`, or its nine values in row-major order.
            **options: The remaining attributes.

        Returns:
            The camera.
        """
        values = np.asarray(matrix, np.float64).ravel().tolist()
        require(
            len(values) == 9 and values[6:] == [0, 0, 1],
            f"The intrinsic matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], not {values}.",
        )
        return cls(values[0], values[4], values[2], values[5], **options)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The intrinsic matrix, shape `[3, 3]`."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def backproject_depth(self, depth: NDArray[Any]) -> NDArray[np.float64]:
        """Convert a depth image to points.

        Args:
            depth: The z coordinate of each pixel, shape `[H, W]`.

        Returns:
            Points in the camera's frame and in the unit of `depth`, shape `[H, W, 3]`.
        """
        height, width = depth.shape
        require(
            (self.width or width, self.height or height) == (width, height),
            f"The depth image has {width} x {height} pixels, but the camera's intrinsics are for "
            f"{self.width} x {self.height}.",
        )
        require(
            0 <= self.cx < width and 0 <= self.cy < height,
            f"The camera's principal point ({self.cx:g}, {self.cy:g}) is outside the depth image "
            f"of {width} x {height} pixels.",
        )
        x = (np.arange(width) - self.cx) / self.fx
        y = (np.arange(height)[:, None] - self.cy) / self.fy
        if any(self.distortion):
            x, y = self._undistort_rays(x, y)
        return np.stack([x * depth, y * depth, depth], axis=2)

    def _undistort_rays(self, distorted_x: Any, distorted_y: Any) -> tuple[Any, Any]:
        """Invert the Brown-Conrady model by fixed-point iteration, as OpenCV does."""
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, *[0.0] * 8)[:8]
        x, y = distorted_x, distorted_y
        for _ in range(UNDISTORTION_ITERATIONS):
            r2 = x * x + y * y
            gain = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
            shift_x = 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
            shift_y = 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
            x, y = (distorted_x - shift_x) / gain, (distorted_y - shift_y) / gain
        return x, y


def _parse_ros_camera(entry: Mapping[str, Any]) -> Camera:
    """Parse a calibration file, or a `CameraInfo` message of ROS 1 or ROS 2."""
    if "camera_matrix" in entry:
        matrix = entry["camera_matrix"]["data"]
        distortion = entry.get("distortion_coefficients", {}).get("data", ())
    else:
        matrix, distortion = entry.get("K", entry.get("k")), entry.get("D", entry.get("d", ()))
    distortion = tuple(map(float, distortion))
    model = entry.get("distortion_model") or DISTORTION_MODELS[0]
    require(
        model in DISTORTION_MODELS,
        f"distortion_model must be {' or '.join(DISTORTION_MODELS)}, not {model!r}.",
    )
    require(
        len(distortion) in (0, 4, 5, 8),
        f"The camera must have 4, 5 or 8 distortion coefficients, not {len(distortion)}.",
    )
    return Camera.from_matrix(
        matrix,
        width=entry.get("image_width", entry.get("width")),
        height=entry.get("image_height", entry.get("height")),
        distortion=distortion if any(distortion) else (),
    )


def parse_camera(entry: Mapping[str, Any]) -> Camera:
    """Build a camera from the parsed content of a BOP, Open3D or ROS file.

    Args:
        entry: The keys and values that describe one camera.

    Returns:
        The camera.
    """
    if entry.keys() & {"camera_matrix", "K", "k"}:
        return _parse_ros_camera(entry)
    options: dict[str, Any] = {name: entry.get(name) for name in ("width", "height")}
    options["depth_scale"] = float(entry.get("depth_scale", 1))
    if "cam_K" in entry:
        return Camera.from_matrix(entry["cam_K"], **options)
    if "intrinsic_matrix" in entry:  # Open3D stores it in column-major order
        return Camera.from_matrix(np.reshape(entry["intrinsic_matrix"], (3, 3)).T, **options)
    names = ("fx", "fy", "cx", "cy")
    require(entry.keys() >= set(names), f"There are no camera intrinsics. {FORMATS_HINT}")
    fx, fy, cx, cy = (float(entry[name]) for name in names)
    return Camera(fx, fy, cx, cy, **options)


class CameraFile:
    """The intrinsics of one camera, or of each frame of a BOP scene.

    Args:
        path: A BOP `camera.json` or `scene_camera.json`, Open3D's intrinsics as JSON, or ROS's
            `camera_info` as YAML.
    """

    def __init__(self, path: str | Path) -> None:
        import yaml

        self.path = Path(path)
        self._cameras: dict[int | None, Camera] = {}
        try:
            require(self.path.is_file(), "The file does not exist.")
            with wrap_errors("The camera file is invalid"):
                data = self.path.read_bytes()
                is_json = self.path.suffix.lower() == ".json"
                # `rostopic echo` ends each message with a document separator.
                content: Any = json.loads(data) if is_json else next(yaml.safe_load_all(data), None)
                require(isinstance(content, Mapping) and content, FORMATS_HINT)
                if all(str(key).isdecimal() for key in content):
                    self._cameras = {int(key): parse_camera(content[key]) for key in content}
                else:
                    self._cameras = {None: parse_camera(content.get("intrinsic", content))}
        except PcdaError as error:
            raise PcdaError(f"--camera {path}: {error}") from error

    def get_camera(self, image_path: Path | None) -> Camera:
        """Look up the intrinsics of a depth image.

        Args:
            image_path: The image. For `scene_camera.json`, its stem must be the frame number.

        Returns:
            The camera.
        """
        if None in self._cameras:
            return self._cameras[None]
        stem = image_path.stem if image_path else ""
        require(
            stem.isdecimal() and int(stem) in self._cameras,
            f"{self.path} has no camera for frame {stem!r}.",
        )
        return self._cameras[int(stem)]

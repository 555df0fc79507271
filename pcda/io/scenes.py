"""Whole scans: depth images, LiDAR sweeps and survey tiles.

Error messages do not contain the file's path. Callers prefix them with `"<path>: "`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcda.errors import require, wrap_errors
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.cameras import Camera, CameraFile, parse_camera
from pcda.io.readers import Columns, Shape, read_shape
from pcda.io.readers.las_scenes import LAS_SUFFIXES, read_las_tile

IMAGE_SUFFIXES = (".png", ".tif", ".tiff")
KITTI_SUFFIX = ".bin"
KITTI_RECORD_BYTES = 16
MAX_MASK_NUMBER = 2**24
MIN_IMAGE_SIDE = 17  # a narrower array is a table of points
MIN_FLOAT_MILLIMETERS = 50  # floating-point depths with a larger median are in millimeters
PLAUSIBLE_DEPTH_METERS = (0.02, 100.0)
Array = NDArray[Any]
CameraLike = Camera | Mapping[str, Any] | ArrayLike


@dataclass(frozen=True)
class Scene:
    """A scan that contains many objects.

    Attributes:
        points: Every point in the file's order and coordinates, shape `[N, 3]`. A depth image has
            one point per pixel, row by row, in meters. An unmeasured point is zero or not finite.
        unit: The length unit of `points`, or None if it is not known.
        fields: Per-point attributes by normalized name, each of shape `[N]`.
        camera: For a depth image, its intrinsics.
        image_shape: For a depth image, `(height, width)`.
        masks: A detector's instance number for each point, shape `[N]`, with 0 for no object.
        file_points: The stored coordinates, shape `[N, 3]`, if `points` had to be converted from
            them, as for longitude and latitude.
        is_excluded: Whether the file marks each point as withheld or as noise, shape `[N]`.
    """

    points: Array
    unit: Unit | None = None
    fields: Mapping[str, Array] = field(default_factory=dict)
    camera: Camera | None = None
    image_shape: tuple[int, int] | None = None
    masks: Array | None = None
    file_points: Array | None = None
    is_excluded: Array | None = None

    def __post_init__(self) -> None:
        require(
            self.unit is None or self.unit in METERS_PER_UNIT,
            f"unit must be one of {', '.join(METERS_PER_UNIT)}, not {self.unit!r}.",
        )

    @classmethod
    def from_depth(cls, depth: ArrayLike, camera: CameraLike, unit: Unit | None = None) -> "Scene":
        """Build a scene from a depth image.

        Args:
            depth: The z coordinate of each pixel, shape `[H, W]`. Zero, NaN, infinity and the
                maximum of an integer type mark unmeasured pixels. Integers are multiples of
                `camera.depth_scale` millimeters.
            camera: A `Camera`, the parsed content of a camera file, or an intrinsic matrix.
            unit: The unit of floating-point depths. By default it is meters, or millimeters if
                the median exceeds 50.

        Returns:
            The scene, in meters and in the camera's frame.
        """
        if not isinstance(camera, Camera):
            with wrap_errors("camera is invalid"):
                is_mapping = isinstance(camera, Mapping)
                camera = parse_camera(camera) if is_mapping else Camera.from_matrix(camera)  # type: ignore[arg-type]
        values = np.squeeze(np.asarray(depth))
        require(
            values.ndim == 2 and values.dtype.kind in "fiu" and values.dtype.itemsize > 1,
            "A depth image must have one channel of at least 16 bits, but this one has shape "
            f"{values.shape} and dtype {values.dtype}.",
        )
        is_float = values.dtype.kind == "f"
        is_measured = (values > 0) & (values < (np.inf if is_float else np.iinfo(values.dtype).max))
        require(is_measured.any(), "The depth image has no measured pixel.")
        median = float(np.median(values[is_measured][::16]))
        if not is_float:
            unit = "mm"
        elif unit is None:
            unit = "mm" if median > MIN_FLOAT_MILLIMETERS else "m"
        require(unit in METERS_PER_UNIT, f"unit must be a length unit such as m, not {unit!r}.")
        scale = METERS_PER_UNIT[unit] * (camera.depth_scale if unit == "mm" else 1)
        require(
            PLAUSIBLE_DEPTH_METERS[0] <= median * scale <= PLAUSIBLE_DEPTH_METERS[1],
            f"The median depth is {median * scale:g} m with unit {unit!r} and depth_scale "
            f"{camera.depth_scale:g}. depth_scale must be the millimeters per stored value.",
        )
        points = camera.backproject_depth(np.where(is_measured, values, 0).astype(float) * scale)
        return cls(points.reshape(-1, 3), "m", camera=camera, image_shape=points.shape[:2])

    @classmethod
    def from_shape(cls, shape: Shape, unit: Unit | None = None) -> "Scene":
        """Build a scene from the points and fields of `shape`, whose own unit overrides `unit`."""
        fields = {
            name: np.ravel(values)
            for name, values in shape.fields.items()
            if values.size == len(shape.points) and values.dtype.kind in "fiub"
        }
        if shape.unit is None:
            return cls(shape.points, unit, fields)
        for name in get_args(Unit):
            if np.isclose(METERS_PER_UNIT[name], shape.unit, rtol=1e-4):  # includes survey feet
                return cls(shape.points, name, fields)
        return cls(shape.points * shape.unit, "m", fields, file_points=shape.points)

    @property
    def output_points(self) -> Array:
        """The points in the file's own coordinates, shape `[N, 3]`."""
        return self.points if self.file_points is None else self.file_points

    @property
    def organized_points(self) -> Array:
        """The points of a depth image, shape `[H, W, 3]`."""
        require(self.image_shape, "The scene is not a depth image.")
        return self.points.reshape(*self.image_shape or (), 3)

    def compute_valid_mask(self) -> NDArray[np.bool_]:
        """Return whether each point was measured, shape `[N]`."""
        x, y, z = self.points.T
        mask = np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0))
        return mask if self.is_excluded is None else mask & ~self.is_excluded

    def attach_masks(self, masks: ArrayLike) -> "Scene":
        """Return a copy whose instances are a detector's masks.

        Args:
            masks: Instance numbers with 0 for no object, shape `[H, W]` (`[N]` for a cloud), or
                binary masks, shape `[K, H, W]`. Where masks overlap, the smallest has priority.
        """
        values, shape = np.asarray(masks), self.image_shape or (len(self.points),)
        require(
            shape in (values.shape, values.shape[1:]) and values.dtype.kind in "iub",
            f"masks must be integers or booleans of shape {shape}, or a stack of those, but have "
            f"shape {values.shape} and dtype {values.dtype}.",
        )
        if values.shape == shape:
            require(
                values.max() <= MAX_MASK_NUMBER,
                f"The instance number {values.max():,} in masks exceeds {MAX_MASK_NUMBER:,}.",
            )
            return replace(self, masks=values.ravel().astype(np.int64))
        binary_masks = values.reshape(len(values), len(self.points)) != 0
        numbers = np.zeros(len(self.points), np.int64)
        for index in np.argsort(-binary_masks.sum(1), kind="stable"):
            numbers[binary_masks[index]] = index + 1
        return replace(self, masks=numbers)


def read_image(path: Path) -> Array:
    """Read the pixel values of a PNG or TIFF image, or an NPY array."""
    from PIL import Image

    with wrap_errors(f"The file {path.name} is not a valid {path.suffix} file"):
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        with Image.open(path) as image:
            return np.asarray(image)


def _read_kitti_sweep(path: Path) -> Scene:
    size = path.stat().st_size
    layout = "A KITTI .bin file has float32 x, y, z and intensity for each point"
    require(
        size and size % KITTI_RECORD_BYTES == 0,
        f"{layout}, but the size of {size:,} bytes is not a positive multiple of 16.",
    )
    records = np.fromfile(path, "<f4").reshape(-1, 4)
    # With another record length, signed coordinates appear in the intensity column.
    require(
        not (records[:, 3] < 0).any() and not (abs(records[np.isfinite(records)]) > 1e7).any(),
        f"{layout}, but this file has negative intensities or values above 1e7.",
    )
    return Scene(records[:, :3].astype(np.float64), "m", {"intensity": records[:, 3]})


def is_depth_array(shape: tuple[int, ...]) -> bool:
    """Return whether an array of this `shape` is an image, as opposed to a table of points."""
    sizes = [size for size in shape if size != 1]
    return len(sizes) == 2 and min(sizes) >= MIN_IMAGE_SIDE


def read_scene(
    path: Path,
    camera: CameraFile | CameraLike | None = None,
    unit: Unit | None = None,
    columns: Columns = None,
) -> Scene:
    """Read a depth image, a KITTI sweep, or a cloud in any format of `read_shape`.

    Args:
        path: The file.
        camera: The intrinsics, which a depth image requires.
        unit: The unit of a cloud, or of floating-point depths. A unit that the file declares
            overrides it. KITTI files are in meters, as are LAS files by default.
        columns: The column names of a text table or an array.

    Returns:
        The scene.
    """
    suffix = path.suffix.lower()
    require(path.is_file(), "The file does not exist.")
    if suffix in IMAGE_SUFFIXES or (suffix == ".npy" and is_depth_array(read_image(path).shape)):
        require(camera is not None, "A depth image needs its camera's intrinsics: pass --camera.")
        assert camera is not None
        intrinsics = camera.get_camera(path) if isinstance(camera, CameraFile) else camera
        return Scene.from_depth(read_image(path), intrinsics, unit)
    if suffix == KITTI_SUFFIX:
        return _read_kitti_sweep(path)
    if suffix in LAS_SUFFIXES:
        tile = read_las_tile(path)
        scene = Scene.from_shape(tile.shape, unit or "m")
        file_points = scene.file_points if tile.file_points is None else tile.file_points
        return replace(scene, file_points=file_points, is_excluded=tile.is_excluded)
    return Scene.from_shape(read_shape(path, columns), unit)


def read_masks(directory: Path, image_path: Path) -> Array:
    """Read a detector's masks for one depth image, in the format of `Scene.attach_masks`.

    Args:
        directory: Contains either one label image or array with the stem of `image_path`, or one
            binary image `<stem>_<number>.png` per object, as in BOP.
        image_path: The depth image.

    Returns:
        Instance numbers, shape `[H, W]`, or binary masks, shape `[K, H, W]`.
    """
    stem = image_path.stem
    for suffix in (*IMAGE_SUFFIXES, ".npy"):
        if (path := directory / f"{stem}{suffix}").is_file():
            return read_image(path)
    paths = [
        path
        for path in sorted(directory.glob("*_*.png"))
        if path.stem.startswith(f"{stem}_") and path.stem[len(stem) + 1 :].isdecimal()
    ]
    require(paths, f"--masks {directory} has neither {stem}.png nor {stem}_<number>.png.")
    with wrap_errors(f"The masks {stem}_<number>.png differ in size"):
        return np.stack([read_image(path) for path in paths])

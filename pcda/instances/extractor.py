"""The pipeline from a scene to its objects: support removal, then instance segmentation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from pcda.errors import require
from pcda.geometry.axes import TO_Z_UP
from pcda.geometry.units import METERS_PER_UNIT
from pcda.instances.base import Z_AXIS, InstanceSegmenter, SupportRemover, build_leveling_rotation
from pcda.instances.graph import Array, compact_labels, estimate_spacing
from pcda.instances.result import BACKGROUND, SUPPORT, UNMEASURED, SceneResult
from pcda.instances.tiles import TileStitcher, iterate_tiles
from pcda.io.scenes import Scene
from pcda.registry import SEGMENTERS, SUPPORTS
from pcda.utils.logging import print_warning

SAMPLE_COUNT = 2048
MIN_OUTDOOR_WIDTH = 8.0  # in meters
MAX_ASSUMED_SPACING = 0.7  # in meters; a sparser cloud of unknown unit may be in millimeters
MAX_VIEW_TANGENT = 1.5
UP_VECTORS = {axis: rotation[:, 2] for axis, rotation in TO_Z_UP.items() if axis != "any"}
ComponentConfig = str | Mapping[str, Any] | None


class InstanceExtractor:
    """Finds the objects of a scene, without a trained model.

    By default, a depth image or a cloud up to 8 m wide uses `PlaneSupport` and `ConvexSegmenter`,
    and a wider cloud uses `MorphologicalGround` and `OutdoorSegmenter`, in tiles.

    Args:
        up: The scene's up axis: x, y, z, -x, -y or -z. By default it is `default_up` for a wide
            cloud, and otherwise the normal of the support.
        support: The name or config of a component in `SUPPORTS`.
        segmenter: The name or config of a component in `SEGMENTERS`.
        max_tile_points: The number of points above which a wide cloud is divided into tiles.
        default_up: The up axis of a wide cloud if `up` is None.
    """

    def __init__(
        self,
        up: str | None = None,
        support: ComponentConfig = None,
        segmenter: ComponentConfig = None,
        max_tile_points: int = 800_000,
        default_up: str = "z",
    ) -> None:
        require(
            up in (None, "any", *UP_VECTORS),
            f"up must be one of {', '.join(UP_VECTORS)} or any, not {up!r}.",
        )
        self.up, self.max_tile_points = UP_VECTORS.get(up or ""), max_tile_points
        self.default_up = UP_VECTORS.get(default_up, Z_AXIS)
        self._close_range = (
            _build_component(SUPPORTS, support or "PlaneSupport"),
            _build_component(SEGMENTERS, segmenter or "ConvexSegmenter"),
        )
        self._outdoor = (
            _build_component(SUPPORTS, support or "MorphologicalGround"),
            _build_component(SEGMENTERS, segmenter or "OutdoorSegmenter"),
        )

    def __call__(self, scene: Scene) -> SceneResult:
        """Extract the objects of `scene`. If it has a detector's masks, they are the objects."""
        indices = np.flatnonzero(scene.compute_valid_mask()).astype(np.int32)
        require(len(indices), "The scene has no valid point.")
        instances = np.full(len(scene.points), UNMEASURED, np.int32)
        scale = METERS_PER_UNIT[scene.unit or "m"]
        sample_indices = np.random.default_rng(0).integers(len(indices), size=SAMPLE_COUNT)
        sample = scene.points[indices[np.unique(sample_indices)]] * scale
        width = float(np.ptp(np.quantile(sample, [0.02, 0.98], axis=0), axis=0).max())
        if scene.unit is None:
            _check_assumed_unit(
                estimate_spacing(sample) * np.sqrt(len(sample) / len(indices)), width
            )
        if scene.camera is None and width > MIN_OUTDOOR_WIDTH:
            up = self.default_up if self.up is None else self.up
            origin = np.median(sample, 0).round()
            self._process_tiles(scene.points, indices, scale, origin, up, instances)
        else:
            points = scene.points.take(indices, 0) * scale
            instances[indices], up = self._process_close_range(points, sample, bool(scene.camera))
        if scene.masks is not None:
            instances[indices] = _apply_masks(scene.masks[indices], instances[indices])
        return SceneResult.from_instances(scene, instances, up)

    def _process_close_range(
        self, points: Array, sample: Array, has_camera: bool
    ) -> tuple[Array, Array]:
        """Return the instances and the up direction. The sensor may be at the origin."""
        is_in_view = abs(sample[:, :2]).max(1) < MAX_VIEW_TANGENT * sample[:, 2]
        may_have_camera = is_in_view.mean() > 0.99 and (self.up is None or self.up[2] <= 0)
        if has_camera or may_have_camera:
            instances, up = _segment_points(*self._close_range, points, self.up, np.zeros(3))
            # If the origin is below the table, then the objects appear to be behind it.
            if has_camera or (instances > 0).sum() >= 0.05 * (instances == BACKGROUND).sum():
                return instances, up
        return _segment_points(*self._close_range, points - np.median(sample, 0), self.up, None)

    def _process_tiles(
        self, points: Array, indices: Array, scale: float, origin: Array, up: Array, output: Array
    ) -> None:
        stitcher = TileStitcher(output)
        basis = build_leveling_rotation(up)[:, :2] * scale
        is_large = len(indices) > self.max_tile_points
        with tqdm(
            total=len(indices), unit="point", unit_scale=True, disable=None if is_large else True
        ) as progress:
            for tile in iterate_tiles(points, indices, basis, self.max_tile_points):
                local = points.take(np.r_[tile.indices, tile.context], 0) * scale - origin
                instances, _ = _segment_points(*self._outdoor, local, up, None, len(tile.indices))
                stitcher.add_tile(tile, instances)
                progress.update(int((tile.distances < 0).sum()))
        stitcher.merge_instances()


def _build_component(registry: Any, config: str | Mapping[str, Any]) -> Any:
    return registry.build({"type": config} if isinstance(config, str) else dict(config))


def _check_assumed_unit(spacing: float, width: float) -> None:
    require(
        spacing <= MAX_ASSUMED_SPACING,
        f"The length unit is ambiguous: the scene is {width:,.0f} units wide, and its points are "
        f"{spacing:.2g} apart. Specify --unit.",
    )
    print_warning("The scene's unit is assumed to be meters. If it is not, specify --unit.")


def _segment_points(
    remover: SupportRemover,
    segmenter: InstanceSegmenter,
    points: Array,
    up: Array | None,
    viewpoint: Array | None,
    count: int | None = None,
) -> tuple[Array, Array]:
    """Return the instances of the first `count` points, and the up direction."""
    support = remover(points, up, viewpoint)
    instances = np.where(support.is_support[:count], SUPPORT, BACKGROUND)
    rows = np.flatnonzero(~support.is_support[:count] & ~support.is_background[:count])
    if len(rows):
        labels = segmenter(points.take(rows, 0), support.up, viewpoint)
        if (is_object := labels >= 0).any():
            instances[rows[is_object]] = compact_labels(labels[is_object]) + 1
    return instances, support.up


def _apply_masks(masks: Array, instances: Array) -> Array:
    """Use the masks as instances, without the support points that a loose mask includes."""
    masks = masks.clip(0)
    numbers, groups = np.unique(masks, return_inverse=True)
    is_support = instances == SUPPORT
    # A flat object is within the support's threshold, so its whole mask is kept.
    is_flat = np.bincount(groups, is_support) > 0.5 * np.bincount(groups)
    is_object = (numbers > 0)[groups] & (~is_support | is_flat[groups])
    return np.where(is_object, masks, np.where(is_support, SUPPORT, BACKGROUND))

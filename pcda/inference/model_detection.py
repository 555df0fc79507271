"""The objects of a depth frame, from a search for their CAD models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcda.errors import require
from pcda.geometry.units import METERS_PER_UNIT
from pcda.inference.result import POSE_COLUMNS, convert_pose_to_values
from pcda.instances import SceneResult
from pcda.instances.graph import Array
from pcda.instances.planes import CAMERA_UP
from pcda.instances.result import BACKGROUND, SUPPORT, UNMEASURED
from pcda.io.cameras import Camera
from pcda.io.scenes import Scene
from pcda.registration import ModelCatalog
from pcda.registration.verification import DepthImage
from pcda.registry import POSE_DETECTORS


def _project_points(points: Array, camera: Camera, shape: tuple[int, int]) -> DepthImage:
    """Index `points` by their pinhole pixels, which differ from a distorted camera's pixels."""
    columns = np.rint(camera.fx * points[:, 0] / points[:, 2] + camera.cx).astype(int)
    rows = np.rint(camera.fy * points[:, 1] / points[:, 2] + camera.cy).astype(int)
    is_inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    indices = np.full(shape, -1, np.int64)
    indices[rows[is_inside], columns[is_inside]] = np.flatnonzero(is_inside)
    return DepthImage(points, indices, (camera.fx, camera.fy, camera.cx, camera.cy))


def _estimate_up(plane_normals: Array) -> Array:
    """Return the one of `plane_normals` `[N, 3]` that is closest to a typical camera's up axis."""
    if not len(plane_normals):
        return CAMERA_UP / np.linalg.norm(CAMERA_UP)
    return plane_normals[(plane_normals @ CAMERA_UP).argmax()]


class ModelDetector:
    """Finds the models of a catalog in depth frames, without a segmentation or a network.

    Args:
        catalog: The models.
        detector: The config of a component in `POSE_DETECTORS`. The default is
            `PointPairDetector`.
    """

    def __init__(self, catalog: ModelCatalog, detector: Mapping[str, Any] | None = None) -> None:
        self.catalog = catalog
        self.detector = POSE_DETECTORS.build(dict(detector or {"type": "PointPairDetector"}))

    def __call__(self, scene: Scene) -> SceneResult:
        """Search one depth frame.

        Args:
            scene: A depth image, as from `Scene.from_depth`.

        Returns:
            The objects in order of decreasing fitness, which is also their confidence. Their
            `columns` are `POSE_COLUMNS`, in the scene's unit. Other objects are background.
        """
        require(
            scene.camera and scene.image_shape,
            "scene must be a depth image with intrinsics, but is an unorganized cloud.",
        )
        assert scene.camera is not None and scene.image_shape is not None
        scale = METERS_PER_UNIT[scene.unit or "m"] / METERS_PER_UNIT[self.catalog.scan_unit]
        rows = np.flatnonzero(scene.compute_valid_mask())
        image = _project_points(scene.points.take(rows, 0) * scale, scene.camera, scene.image_shape)
        models = {label: self.catalog.get_model(label) for label in self.catalog.labels}
        detections, indices, plane_normals = self.detector(models, image)

        is_support = plane_normals.any(1)
        instances = np.full(len(scene.points), UNMEASURED, np.int32)
        instances[rows] = np.select([indices >= 0, is_support], [indices + 1, SUPPORT], BACKGROUND)
        result = SceneResult.from_instances(
            scene, instances, _estimate_up(plane_normals[is_support])
        )
        objects = []
        for item in result.objects:
            label, pose, fitness = detections[item.instance - 1]
            pose[:3, 3] /= scale
            columns = dict(zip(POSE_COLUMNS, [*convert_pose_to_values(pose), fitness], strict=True))
            objects.append(replace(item, label=label, confidence=fitness, columns=columns))
        return replace(result, objects=objects)

"""Classification of the objects of a scene."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pcda.clouds import OOD_CLASS_NAME
from pcda.datasets.arrays import to_array
from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.inference.inputs import convert_to_shape
from pcda.inference.result import POSE_COLUMNS, Result
from pcda.instances import InstanceExtractor, SceneObject, SceneResult
from pcda.instances.base import build_leveling_rotation
from pcda.instances.graph import Array
from pcda.io.cameras import CameraFile
from pcda.io.readers import Shape
from pcda.io.scenes import Scene, is_depth_array, read_scene

if TYPE_CHECKING:
    from pcda.inference.inferencer import Inferencer


class SceneInferencer:
    """Extracts the objects of whole scans, and classifies each one.

    Args:
        inferencer: The classifier. Its `unit` is the default unit of clouds.
        extractor: The instance extraction. By default, `InstanceExtractor()`.
        detect_models: Whether to search a depth image without masks for the inferencer's `models`,
            if it has any, with `ModelDetector` instead of the extractor and the network.

    Attributes:
        column_names: The keys of each object's `columns`.
    """

    def __init__(
        self,
        inferencer: "Inferencer",
        extractor: InstanceExtractor | None = None,
        detect_models: bool = True,
    ) -> None:
        require(
            not inferencer.is_segmentation,
            "Scenes need a classification checkpoint, but this one segments parts. Run pcda "
            "extract --crops, and predict on the crops.",
        )
        self.inferencer, self.extractor = (
            inferencer,
            extractor or InstanceExtractor(default_up=inferencer.up),
        )
        self.column_names = [f"p({name})" for name in inferencer.classes]
        if inferencer.network.calibration.ood_detector:
            self.column_names.append("novelty")
        self.detector = None
        if inferencer.verifier:
            self.column_names += POSE_COLUMNS
            if detect_models:
                from pcda.inference.model_detection import ModelDetector

                self.detector = ModelDetector(inferencer.verifier.catalog)

    def __call__(
        self, scene: Any, camera: Any = None, masks: Any = None, unit: Unit | None = None
    ) -> SceneResult:
        """Find and classify the objects of one scene.

        Args:
            scene: A path, a `Scene`, a depth image `[H, W]`, or a cloud as for `Inferencer`.
            camera: For a depth image: a `Camera`, an intrinsic matrix `[3, 3]`, or a camera file.
            masks: A detector's masks, as for `Scene.attach_masks`, which replace the segmentation.
            unit: The unit of a cloud or of floating-point depths.

        Returns:
            The objects with their labels and point indices, and each point's instance.
        """
        scene = self._load_scene(scene, camera, unit)
        if masks is not None:
            scene = scene.attach_masks(to_array(masks))
        if scene.unit is None:
            scene = replace(scene, unit=self.inferencer.unit)
        if self.detector and scene.camera and scene.masks is None:
            return self.detector(scene)
        result = self.extractor(scene)
        return replace(result, objects=self.classify_objects(result))

    def _load_scene(self, scene: Any, camera: Any, unit: Unit | None) -> Scene:
        if isinstance(scene, Scene):
            return scene
        if isinstance(camera, str | os.PathLike):
            camera = CameraFile(Path(camera))
        if isinstance(scene, str | os.PathLike):
            return read_scene(Path(scene), camera, unit, self.inferencer.file_columns)
        if camera is not None:
            if isinstance(camera, CameraFile):
                camera = camera.get_camera(None)
            return Scene.from_depth(to_array(scene), camera, unit)
        require(
            not is_depth_array(tuple(getattr(scene, "shape", ()))),
            "A depth image needs its intrinsics: pass the argument camera.",
        )
        shape = convert_to_shape(scene, self.inferencer.channels, self.inferencer.columns)
        return Scene.from_shape(shape, unit)

    def classify_objects(self, result: SceneResult) -> list[SceneObject]:
        """Return the objects of `result` with labels. A degenerate object is "unknown"."""
        objects = []
        first_fields = {name: values[:1] for name, values in result.scene.fields.items()}
        # A missing channel is an error of the scene, not of each object.
        Shape(result.scene.points[:1], first_fields).stack_channels(self.inferencer.channels)
        transform = self._build_crop_transform(result)
        # The crops are leveled and converted already, and most may be of unknown classes.
        crops = self._iterate_crops(result, transform)
        predictions = self.inferencer.each(crops, check=False, batched=True)
        for item, prediction in zip(result.objects, predictions, strict=True):
            if isinstance(prediction, PcdaError):
                objects.append(replace(item, label=OOD_CLASS_NAME, confidence=0.0))
                continue
            values = prediction.probabilities.tolist()
            if prediction.novelty is not None:
                values.append(prediction.novelty)
            if self.inferencer.verifier:
                values += _revert_crop_transform(prediction, transform).get_pose_values()
            named_values = zip(self.column_names, values, strict=True)
            columns = {name: value for name, value in named_values if not np.isnan(value)}
            label, confidence = prediction.label, prediction.confidence
            objects.append(replace(item, label=label, confidence=confidence, columns=columns))
        return objects

    def _build_crop_transform(self, result: SceneResult) -> Array:
        """Return the matrix `[3, 3]` that makes row vectors upright, in the inferencer's unit."""
        scene, inferencer = result.scene, self.inferencer
        transform = np.eye(3)
        if inferencer.up != "any" and result.up @ TO_Z_UP[inferencer.up][:, 2] < 1:
            transform = build_leveling_rotation(result.up) @ TO_Z_UP[inferencer.up].T
        if inferencer.unit:
            transform *= METERS_PER_UNIT[scene.unit or "m"] / METERS_PER_UNIT[inferencer.unit]
        return transform

    def _iterate_crops(self, result: SceneResult, transform: Array) -> Iterator[Shape]:
        scene = result.scene
        for item in result.objects:
            fields = {name: values[item.indices] for name, values in scene.fields.items()}
            yield Shape(scene.points[item.indices] @ transform, fields)


def _revert_crop_transform(prediction: Result, transform: Array) -> Result:
    """Express the pose in the scene's frame and unit. `transform` is a scaled rotation."""
    if prediction.pose is None:
        return prediction
    scale, pose = np.linalg.norm(transform[0]), prediction.pose.copy()
    pose[:3] = transform / scale @ pose[:3]
    pose[:3, 3] /= scale
    return replace(prediction, pose=pose)

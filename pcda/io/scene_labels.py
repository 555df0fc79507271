"""Per-point class labels of scenes, for scoring."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pcda.errors import format_suggestion, require
from pcda.io.readers.names import normalize_field_name
from pcda.io.readers.shape import is_integer_valued
from pcda.io.scenes import KITTI_SUFFIX, Array, Scene

IGNORED = -1
LABEL_FIELDS = ("label", "labels", "class", "classification")
KITTI_CLASS_MASK = 0xFFFF  # the upper bits are the instance
KITTI_IGNORED_CODES = (0, 1)  # unlabeled and outlier
KITTI_CODES = {
    "bicycle": (11,), "building": (50,), "bus": (13, 257), "car": (10, 252), "fence": (51,),
    "motorcycle": (15,), "pedestrian": (30, 254), "person": (30, 254), "pole": (80,),
    "traffic_sign": (81,), "tree": (70, 71), "truck": (18, 258), "trunk": (71,),
    "vegetation": (70,),
}  # fmt: skip
ASPRS_CODES = {"building": (6,), "tower": (15,), "tree": (5,), "vegetation": (3, 4, 5)}
LabelMap = Mapping[str, Sequence[int]]


def parse_label_map(entries: Sequence[str]) -> LabelMap:
    """Parse the values of `--label-map`, such as `["car=10,252", "pole=80"]`."""
    label_map = {}
    for entry in entries:
        name, _, codes = entry.rpartition("=")
        require(
            name and re.fullmatch(r"\d+(,\d+)*", codes),
            f"--label-map expects CLASS=CODES, such as car=10,252, not {entry!r}.",
        )
        label_map[name] = [int(code) for code in codes.split(",")]
    return label_map


class SceneLabelReader:
    """Reads SemanticKITTI's `.label` files, or a label field, as indices into `classes`.

    Args:
        classes: The class names.
        field: The name of the label field. By default, the first of `LABEL_FIELDS` that exists.
        label_map: The label values of each class. By default, they are SemanticKITTI's codes for a
            sweep, ASPRS's for the field `classification`, and otherwise indices into `classes`.
    """

    def __init__(
        self, classes: Sequence[str], field: str | None = None, label_map: LabelMap | None = None
    ) -> None:
        self.classes, self.field, self.label_map = list(classes), field, label_map or {}
        for name in self.label_map:
            suggestion = format_suggestion(name, classes)
            require(name in classes, f"--label-map has the unknown class {name!r}. {suggestion}")

    def read_labels(self, path: Path, scene: Scene) -> tuple[Array, list[str]]:
        """Read the labels of one scene.

        Args:
            path: The scene's file.
            scene: Its content.

        Returns:
            Each point's class index, shape `[N]`, which is `len(classes)` for any other class and
            `IGNORED` for an unlabeled point, and the classes that the labels can express.
        """
        if path.suffix.lower() == KITTI_SUFFIX:
            codes = _read_kitti_codes(path, len(scene.points))
            is_ignored, default_map = np.isin(codes, KITTI_IGNORED_CODES), KITTI_CODES
        else:
            name = self._find_field(scene)
            codes = scene.fields[name]
            require(is_integer_valued(codes), f"The field {name!r} does not contain integers.")
            is_ignored, default_map = ~(codes >= 0), ASPRS_CODES
            if name != "classification":
                default_map = {key.lower(): (index,) for index, key in enumerate(self.classes)}
        label_map = self.label_map or {
            name: default_map[name.lower()] for name in self.classes if name.lower() in default_map
        }
        require(
            label_map,
            f"No standard label value is known for the classes {', '.join(self.classes)}. "
            "Specify --label-map.",
        )
        labels = np.full(len(codes), len(self.classes), np.int16)
        labels[is_ignored] = IGNORED
        for name, class_codes in label_map.items():
            labels[np.isin(codes, class_codes)] = self.classes.index(name)
        return labels, list(label_map)

    def _find_field(self, scene: Scene) -> str:
        names = [normalize_field_name(self.field)] if self.field else LABEL_FIELDS
        name = next((name for name in names if name in scene.fields), "")
        require(
            name,
            f"The scene has no field named {' or '.join(names)}. Its fields are: "
            f"{', '.join(scene.fields) or 'none'}. Specify one with --label-field.",
        )
        return name


def _read_kitti_codes(sweep_path: Path, point_count: int) -> Array:
    name = f"{sweep_path.stem}.label"
    candidates = [sweep_path.with_name(name), sweep_path.absolute().parent.parent / "labels" / name]
    paths = [path for path in candidates if path.is_file()]
    require(paths, f"There is no label file at {candidates[0]} or {candidates[1]}.")
    size = paths[0].stat().st_size
    require(
        size == 4 * point_count,
        f"{paths[0]} has {size:,} bytes, but {point_count:,} labels need {4 * point_count:,}.",
    )
    return np.fromfile(paths[0], "<u4") & KITTI_CLASS_MASK

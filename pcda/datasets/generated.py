"""Procedurally generated furniture, for the demo and the tests."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from pcda.datasets.domain import Domain, SampleInfo
from pcda.io.raw_cloud import RawCloud
from pcda.registry import DATASETS

Box = tuple[int, tuple[float, float, float], tuple[float, float, float]]  # Part, center, size.
LEG, SURFACE, UPRIGHT = range(3)
POINT_COUNT = 512


def _build_table(width: float, depth: float, height: float) -> list[Box]:
    corners = [(x * width, y * depth) for x in (-0.45, 0.45) for y in (-0.45, 0.45)]
    legs: list[Box] = [(LEG, (x, y, height / 2), (0.08, 0.08, height)) for x, y in corners]
    return [*legs, (SURFACE, (0, 0, height), (width, depth, 0.06))]


def _build_chair(width: float, depth: float, height: float) -> list[Box]:
    return [
        *_build_table(width, depth, height),
        (UPRIGHT, (0, depth / 2, 1.5 * height), (width, 0.06, height)),
    ]


def _build_sofa(width: float, depth: float, height: float) -> list[Box]:
    seat: Box = (SURFACE, (0, 0, height / 4), (width, depth, height / 2))
    back: Box = (UPRIGHT, (0, depth / 2, height / 2), (width, 0.2, height))
    arms: list[Box] = [
        (UPRIGHT, (x * width, 0, height / 3), (0.2, depth, height / 1.5)) for x in (-0.5, 0.5)
    ]
    return [seat, back, *arms]


def _build_shelf(width: float, depth: float, height: float) -> list[Box]:
    boards: list[Box] = [(SURFACE, (0, 0, z * height / 3), (width, depth, 0.04)) for z in range(4)]
    sides: list[Box] = [
        (UPRIGHT, (x * width, 0, height / 2), (0.04, depth, height)) for x in (-0.5, 0.5)
    ]
    return boards + sides


def _build_cabinet(width: float, depth: float, height: float) -> list[Box]:
    return [(UPRIGHT, (0, 0, height / 2), (width, depth, height))]


SHAPES: dict[str, tuple[Callable[..., list[Box]], tuple[float, float, float]]] = {
    "cabinet": (_build_cabinet, (1.0, 0.5, 1.1)),
    "chair": (_build_chair, (0.6, 0.6, 0.55)),
    "shelf": (_build_shelf, (1.0, 0.4, 1.3)),
    "sofa": (_build_sofa, (1.6, 0.8, 0.8)),
    "table": (_build_table, (1.3, 0.8, 0.75)),
}


def generate_shape(name: str, scanned: bool, random: Generator) -> RawCloud:
    """Sample points on the surface of an object with random dimensions.

    Args:
        name: The class, which is a key of `SHAPES`.
        scanned: Whether to simulate a scan, by back-face culling, a plane crop and Gaussian noise.
        random: The random generator.

    Returns:
        At most `POINT_COUNT` points, shape `[N, 3]`, and their part numbers, shape `[N]`.
    """
    build_boxes, mean_dimensions = SHAPES[name]
    boxes = build_boxes(*(mean_dimensions * random.uniform(0.7, 1.3, 3)))
    parts, centers, sizes = (np.array(column) for column in zip(*boxes, strict=True))
    areas = (sizes.prod(1, keepdims=True) / sizes).ravel()
    count = 8 * POINT_COUNT
    box, axis = np.divmod(random.choice(len(areas), count, p=areas / areas.sum()), 3)
    normals = np.eye(3)[axis] * random.choice([-1, 1], (count, 1))
    box_coordinates = np.where(normals == 0, random.uniform(-1, 1, (count, 3)), normals)
    points = centers[box] + box_coordinates * sizes[box] / 2
    indices = np.arange(count)
    if scanned:
        view_direction = np.append(random.normal(size=2), 0.5)
        crop_distances = points @ random.normal(size=3)
        indices = indices[
            (normals @ view_direction > 0) & (crop_distances < np.quantile(crop_distances, 0.8))
        ]
        points += random.normal(0, 0.015, points.shape)
    return RawCloud(points[indices[:POINT_COUNT]], parts[box[indices[:POINT_COUNT]]])


@DATASETS.register_module()
class GeneratedShapes(Domain):
    """A domain of five generated furniture classes.

    Args:
        path: The name of the domain. No files are read.
        scanned: Whether the clouds are simulated scans rather than complete surfaces.
        train: The number of training clouds per class.
        test: The number of test clouds per class.
        parts: Whether each point is labeled as a leg, a horizontal surface or an upright panel.
    """

    def __init__(
        self, path: str, scanned: bool, train: int = 60, test: int = 40, parts: bool = False
    ) -> None:
        self.path, self.scanned, self.sizes = Path(path), scanned, {"train": train, "test": test}
        self.has_parts = parts

    def entries(self) -> list[SampleInfo]:
        items = [
            (split, name, i)
            for split, size in self.sizes.items()
            for name in SHAPES
            for i in range(size)
        ]
        return [
            SampleInfo(
                f"{name}/{split}/{i}",
                split,
                name,
                "z",
                f"{self.scanned}",
                partial(self._generate_cloud, name, seed),
            )
            for seed, (split, name, i) in enumerate(items)
        ]

    def _generate_cloud(self, name: str, seed: int) -> RawCloud:
        random = np.random.default_rng([seed, self.scanned])
        return generate_shape(name, self.scanned, random)

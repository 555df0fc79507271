"""Generates corrupted targets from a directory of `<class>/train/*.npy` clouds.

    python benchmarks/harder_targets.py furniture/scan harder

They are independent of pcda's corruptions, so that the recipe is not evaluated on its simulator.
Each has a train split only: its objects are adapted to without labels, and then scored.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Points = NDArray[np.float64]
Samples = list[tuple[Path, Points]]  # each file's relative path, and its points


def _sample_class_ranks(objects: Samples, rng: Generator) -> NDArray[np.int64]:
    names, labels = np.unique([path.parts[0] for path, _ in objects], return_inverse=True)
    return rng.permutation(len(names))[labels]


def imbalance_classes(objects: Samples, rng: Generator) -> Samples:
    """Keep each object with probability `(2 / 3) ** rank`, for a random ranking of the classes."""
    keep_mask = rng.random(len(objects)) < (2 / 3) ** _sample_class_ranks(objects, rng)
    return [objects[i] for i in keep_mask.nonzero()[0]]


def drop_classes(objects: Samples, rng: Generator) -> Samples:
    """Remove the objects of three random classes."""
    return [objects[i] for i in (_sample_class_ranks(objects, rng) >= 3).nonzero()[0]]


def subsample_objects(objects: Samples, rng: Generator) -> Samples:
    return [objects[i] for i in rng.permutation(len(objects))[:150]]


def crop_fragments(objects: Samples, rng: Generator) -> Samples:
    """Keep 100 to 400 points of the 40% to 90% that are nearest to a random point."""

    def crop_fragment(points: Points) -> Points:
        order = np.linalg.norm(points - rng.choice(points), axis=1).argsort()
        nearest_indices = order[: int(len(points) * rng.uniform(0.4, 0.9))]
        return points[rng.permutation(nearest_indices)[: rng.integers(100, 401)]]

    return [(path, crop_fragment(points)) for path, points in objects]


def add_depth_noise(objects: Samples, rng: Generator) -> Samples:
    """Add sinusoidal and heavy-tailed noise along a random ray, and quantize depth to 0.04."""

    def perturb_depths(points: Points) -> Points:
        ray, wave_vector = rng.normal(size=(2, 3))
        ray /= np.linalg.norm(ray)
        depths = points @ ray
        errors = 0.03 * np.sin(4 * points @ wave_vector) + 0.015 * rng.standard_t(3, len(points))
        return points + np.outer(np.round((depths + errors) / 0.04) * 0.04 - depths, ray)

    return [(path, perturb_depths(points)) for path, points in objects]


def add_uniform_noise(objects: Samples, rng: Generator) -> Samples:
    """Add uniform noise in [-0.06, 0.06] to every coordinate."""
    return [(path, points + rng.uniform(-0.06, 0.06, points.shape)) for path, points in objects]


def add_clutter(objects: Samples, rng: Generator) -> Samples:
    """Tilt by about 15 degrees, and add 30 outlier points.

    A ground disc and a fragment of another object are each added with probability 0.5.
    """

    def corrupt_cloud(points: Points) -> Points:
        components = [points, rng.uniform(-0.8, 0.8, (30, 3))]
        if rng.random() < 0.5:
            disc = np.sqrt(rng.uniform(0, 0.8, 300)) * np.exp(2j * np.pi * rng.random(300))
            components.append(
                np.column_stack([disc.real, disc.imag, np.full(300, points[:, 2].min())])
            )
        if rng.random() < 0.5:
            other = objects[rng.integers(len(objects))][1]
            fragment = other[other[:, 0].argsort()[:150]]
            components.append(
                fragment + np.array([points[:, 0].max() - fragment[:, 0].min(), 0, 0])
            )
        return Rotation.from_rotvec([*rng.normal(0, 0.2, 2), 0]).apply(np.concatenate(components))

    return [(path, corrupt_cloud(points)) for path, points in objects]


TARGETS: dict[str, list[Callable[[Samples, Generator], Samples]]] = {
    "uneven": [imbalance_classes],
    "missing": [drop_classes],
    "few": [subsample_objects],
    "fragments": [crop_fragments],
    "noisy": [add_depth_noise],
    "combined": [
        drop_classes,
        imbalance_classes,
        subsample_objects,
        crop_fragments,
        add_depth_noise,
    ],
    "messy": [add_clutter],
    "grainy": [add_uniform_noise],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    files = sorted(args.directory.glob("*/train/*.npy"))
    all_objects = [
        (path.relative_to(args.directory), np.load(path).astype(np.float64)) for path in files
    ]
    for seed, (name, steps) in enumerate(TARGETS.items()):
        objects, rng = all_objects, np.random.default_rng(seed)
        for step in steps:
            objects = step(objects, rng)
        for path, points in objects:
            (args.out / name / path).parent.mkdir(parents=True, exist_ok=True)
            np.save(args.out / name / path, points.astype(np.float32))
        print(f"{args.out / name}: {len(objects)} clouds")


if __name__ == "__main__":
    main()

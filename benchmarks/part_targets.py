"""Generates part segmentation targets on which intrinsic descriptors change or fail.

    python benchmarks/part_targets.py humans OUT

From each collection of bodies in `humans` it writes `<name>_views`, with one view per shape. It
also generates rigid chairs: `chairs` as a source, and as targets `other_chairs`, which have other
proportions and disconnected components, and `chair_views`, which are single views of those.

They are independent of pcda's corruptions, so that the recipe is not evaluated on its simulator.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

Table = NDArray[np.float64]  # rows of x, y, z and part
Box = tuple[int, tuple[float, float, float], tuple[float, float, float]]  # part, centre, size
SEAT, BACK, LEG, ARM = range(1, 5)
CHAIR_COUNTS = {"train": 80, "val": 10, "test": 40}


def render_single_view(table: Table, rng: Generator) -> Table:
    """Apply hidden point removal (Katz et al., 2007) from three radii away, with depth noise."""
    centred = table[:, :3] - table[:, :3].mean(0)
    radius = np.linalg.norm(centred, axis=1).max()
    azimuth, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.6)
    camera = 3 * radius * Rotation.from_euler("yz", [-elevation, azimuth]).apply([1, 0, 0])
    distances = np.linalg.norm(centred - camera, axis=1, keepdims=True)
    rays = (centred - camera) / distances
    flipped = rays * (400 * radius - distances)
    visible_indices = ConvexHull(np.vstack([flipped, np.zeros(3)])).vertices[:-1]
    noise = rays * rng.normal(0, 0.004 * radius, distances.shape)
    return np.column_stack([centred + noise, table[:, 3]])[visible_indices]


def _sample_chair_boxes(rng: Generator, is_target: bool) -> list[Box]:
    width, depth, height = rng.uniform(0.4, 0.75 if is_target else 0.55, 3)
    leg_width, board_thickness = rng.uniform(0.03, 0.1 if is_target else 0.06, 2)
    back_height, gap = (
        rng.uniform(0.25 if is_target else 0.35, 0.6),
        0.06 * is_target * rng.random(),
    )
    boxes: list[Box] = [(SEAT, (0, 0, height), (width, depth, board_thickness))]
    for x in -1, 1:
        x_offset = x * (width - leg_width) / 2
        for y in -1, 1:
            centre = (
                x_offset,
                y * (depth - leg_width) / 2,
                (height - board_thickness / 2) / 2 - gap,
            )
            boxes.append((LEG, centre, (leg_width, leg_width, height - board_thickness / 2)))
    slat_count = rng.integers(1, 4) if is_target else 1
    for slat in range(slat_count):
        centre = (0, depth / 2, height + gap + back_height * (slat + 0.5) / slat_count)
        boxes.append(
            (
                BACK,
                centre,
                (width, board_thickness, back_height / slat_count * (0.7 if slat_count > 1 else 1)),
            )
        )
    if rng.random() < 0.6:
        for x_offset in -width / 2, width / 2:
            boxes.append((ARM, (x_offset, 0, height + 0.22), (leg_width, depth, leg_width)))
            boxes.append((ARM, (x_offset, -depth / 2, height + 0.11), (leg_width, leg_width, 0.22)))
    return boxes


def generate_chair(rng: Generator, is_target: bool, count: int = 2048) -> Table:
    """Return `count` labelled points of a chair; `is_target` widens the range of proportions."""
    parts, centres, sizes = map(np.array, zip(*_sample_chair_boxes(rng, is_target), strict=True))
    areas = (sizes.prod(1, keepdims=True) / sizes).ravel()
    box, axis = np.divmod(rng.choice(len(areas), count, p=areas / areas.sum()), 3)
    local_points = rng.uniform(-0.5, 0.5, (count, 3))
    local_points[np.arange(count), axis] = rng.choice([-0.5, 0.5], count)
    yaw_rotation = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi))
    return np.column_stack(
        [yaw_rotation.apply(centres[box] + local_points * sizes[box]), parts[box]]
    )


def save_table(path: Path, table: Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, table.astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("humans", type=Path)
    parser.add_argument("out", type=Path)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    for path in sorted(args.humans.glob("*/*/*.npy")):
        collection, split, name = path.parts[-3:]
        view = render_single_view(np.load(path).astype(np.float64), rng)
        save_table(args.out / f"{collection}_views" / split / name, view)
    for split, count in CHAIR_COUNTS.items():
        for index in range(count):
            name = f"{split}/{index}.npy"
            save_table(args.out / "chairs" / name, generate_chair(rng, is_target=False))
            save_table(args.out / "other_chairs" / name, generate_chair(rng, is_target=True))
            save_table(
                args.out / "chair_views" / name,
                render_single_view(generate_chair(rng, True, 4096), rng),
            )


if __name__ == "__main__":
    main()

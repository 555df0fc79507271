"""Generates a catalogue of objects, and simulated depth crops in arbitrary orientation.

    python benchmarks/bins.py out --objects 20 --kind everyday --rough

It writes `cad/` in millimetres, and `scans/` in metres, in the camera's frame. A tenth of the crops
show out-of-distribution objects. The crops are ray-cast by Open3D, independently of pcda's
simulator.
"""

import argparse
from pathlib import Path

import numpy as np
import open3d
import trimesh
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from trimesh import Trimesh, creation

IMAGE_SIZE, FIELD_OF_VIEW, CAMERA_DISTANCE = 200, 30, 600  # pixels, degrees, millimetres


def _generate_primitive(rng: Generator, size: float) -> Trimesh:
    radius, height = size * rng.uniform(0.08, 0.45), size * rng.uniform(0.1, 1)
    match rng.integers(4):
        case 0:
            return creation.box(size * rng.uniform(0.08, 1, 3))
        case 1:
            return creation.cylinder(radius, height, sections=6)
        case 2:
            return creation.cylinder(radius, height, sections=24)
    return creation.annulus(radius * rng.uniform(0.4, 0.85), radius, height, sections=24)


def generate_machine_component(rng: Generator) -> Trimesh:
    """Return a mesh of two or three axis-aligned boxes, cylinders and tubes."""
    size, components = rng.uniform(35, 90), []
    for _ in range(rng.integers(2, 4)):
        component = _generate_primitive(rng, size)
        component.vertices = np.roll(component.vertices, rng.integers(3), axis=1)
        if components:
            component.apply_translation(components[0].bounds[1] * rng.integers(-1, 2, 3))
        components.append(component)
    return trimesh.util.concatenate(components)


def generate_household_object(rng: Generator) -> Trimesh:
    """Return a box, an ellipsoid, a tool, or a surface of revolution with an optional handle."""
    size, kind = rng.uniform(60, 170), rng.integers(6)
    if kind == 0:
        return creation.box(size * np.array([1, *rng.uniform(0.2, 0.8, 2)]))
    if kind == 1:
        return creation.icosphere(2, size / 3).apply_scale(rng.uniform(0.6, 1.3, 3))
    if kind == 2:
        return generate_machine_component(rng).apply_scale(1.6)
    radii = size * rng.uniform(0.2, 0.4) * rng.uniform(0.4, 1.1, 4).cumprod() ** 0.6
    outer_profile = np.column_stack([radii, size * np.linspace(-0.5, 0.5, 4)])
    inner_profile = outer_profile[::-1] - [3, -3] if kind > 3 else outer_profile[-1:]
    outline = np.concatenate(
        [[[0, -size / 2]], outer_profile, inner_profile, [[0, inner_profile[-1, 1]]]]
    )
    components = [creation.revolve(outline, sections=24)]
    if kind == 5:
        handle = creation.torus(size / 5, size / 25)
        handle.vertices = handle.vertices[:, [0, 2, 1]] + [radii[1] + size / 6, 0, 0]
        components.append(handle)
    return trimesh.util.concatenate(components)


def _corrupt_depth_image(depths: NDArray, rng: Generator) -> NDArray:
    """Add lateral occlusion, flying pixels at the silhouette, and correlated depth noise."""
    rows, columns = np.indices(depths.shape)
    hit_mask = np.isfinite(depths)
    if rng.random() < 0.6:
        angle = rng.uniform(0, 2 * np.pi)
        projections = rows * np.cos(angle) + columns * np.sin(angle)
        hit_mask &= projections > np.quantile(projections[hit_mask], rng.uniform(0.05, 0.35))
    flying_mask = (
        hit_mask & ~ndimage.binary_erosion(np.isfinite(depths)) & (rng.random(hit_mask.shape) < 0.5)
    )
    floor_depth = depths[hit_mask].max() + 10
    depths = np.where(hit_mask, depths, floor_depth)
    depths += flying_mask * rng.random(hit_mask.shape) * (floor_depth - depths)
    depths += 8 * ndimage.gaussian_filter(rng.normal(size=hit_mask.shape), 2)
    return np.where(hit_mask, depths + rng.normal(0, 0.8, hit_mask.shape), np.inf)


def render_depth_crop(mesh: Trimesh, rng: Generator, rough: bool) -> NDArray[np.float32]:
    """Return 30 to 1,024 points `[n, 3]`, in metres, of `mesh` in a random orientation."""
    vertices = Rotation.random(rng=rng).apply(mesh.vertices - mesh.bounds.mean(0))
    vertices += [*rng.uniform(-30, 30, 2), CAMERA_DISTANCE]
    scene = open3d.t.geometry.RaycastingScene(1)
    scene.add_triangles(vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    rays = scene.create_rays_pinhole(
        FIELD_OF_VIEW, [0, 0, 1], [0, 0, 0], [0, 1, 0], IMAGE_SIZE, IMAGE_SIZE
    )
    depths = scene.cast_rays(rays, 1)["t_hit"].numpy() + rng.normal(
        0, 0.3, (IMAGE_SIZE, IMAGE_SIZE)
    )
    depths = _corrupt_depth_image(depths, rng) if rough else depths
    hit_mask = np.isfinite(depths)
    points = rays.numpy()[hit_mask, 3:] * depths[hit_mask, None] / 1000
    if len(points) < 30:
        return render_depth_crop(mesh, rng, rough)
    return rng.permutation(points)[:1024].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--objects", type=int, default=20)
    parser.add_argument("--crops", type=int, default=20, help="crops per object and split")
    parser.add_argument("--kind", choices=["parts", "everyday"], default="parts")
    parser.add_argument("--rough", action="store_true", help="add occlusion and sensor artifacts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generate_mesh = (
        generate_machine_component if args.kind == "parts" else generate_household_object
    )

    def save_crops(mesh: Trimesh, name: str, index: int, rng: Generator) -> None:
        for split in "train", "test":
            (directory := args.out / "scans" / name / split).mkdir(parents=True, exist_ok=True)
            np.save(directory / f"{index}.npy", render_depth_crop(mesh, rng, args.rough))

    (args.out / "cad").mkdir(parents=True)
    # Seeding per object makes a smaller catalogue a prefix of a larger one.
    for object_index in range(args.objects):
        mesh = generate_mesh(rng := np.random.default_rng([args.seed, 0, object_index]))
        mesh.export(args.out / "cad" / f"object{object_index:03}.stl")
        for index in range(args.crops):
            save_crops(mesh, f"object{object_index:03}", index, rng)
    for index in range(args.objects * args.crops // 9):
        rng = np.random.default_rng([args.seed, 1, index])
        save_crops(generate_mesh(rng), "unknown", index, rng)


if __name__ == "__main__":
    main()

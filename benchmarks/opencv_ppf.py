"""Measure OpenCV's point pair features on whole depth frames, as a baseline for frames.py.

    python -m venv ppf && ppf/bin/pip install opencv-contrib-python-headless scipy trimesh
    ppf/bin/python benchmarks/opencv_ppf.py CAD_DIR FRAME_DIR [--start 0] [--step 1]

The directories are those of frames.py. It needs its own environment, because opencv-contrib
conflicts with the opencv-python that MMEngine installs.

The baseline is told the annotated classes and their counts. OpenCV only votes and runs ICP, so this
script adds what it lacks: it removes the table and everything that is not above it, subsamples the
scene at the model's step, and ranks the refined poses by their agreement with the depth image.
Lengths are in millimeters, and times exclude the training of the models.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import trimesh
from pose_errors import MAX_RELATIVE_ERROR, compute_diameter, compute_relative_error
from scipy import ndimage

MAX_DEPTH, PLANE_TOLERANCE, MAX_HEIGHT = 1500, 10, 300
NORMAL_WINDOW = 7  # in pixels
MODEL_POINT_COUNT = 3000
SCENE_GRID_FRACTION = 0.008  # OpenCV subsamples the scene again, relative to its bounding box.
INLIER_DISTANCE, MIN_COSINE = 6, 0.25
CONTOUR_OFFSET = 0.07  # in units of the diameter


def estimate_normals(points):
    """Return the normals of `points` `[H, W, 3]`, toward the camera, or NaN where unmeasured."""
    weights = (points[..., 2:] > 0).astype(np.float32)
    window = NORMAL_WINDOW, NORMAL_WINDOW
    with np.errstate(invalid="ignore", divide="ignore"):
        smoothed = cv2.blur(points, window) / cv2.blur(weights, window)[..., None]
        normals = np.cross(np.gradient(smoothed, axis=0), np.gradient(smoothed, axis=1))
        return normals / np.linalg.norm(normals, axis=2, keepdims=True) * weights / weights


def extract_foreground(points):
    """Return the points above the largest plane, with their normals, shape `[N, 6]`."""
    cloud = np.dstack([points, estimate_normals(points)]).reshape(-1, 6)
    cloud = cloud[np.isfinite(cloud).all(1) & (cloud[:, 2] < MAX_DEPTH)]
    # A normal that is almost perpendicular to its ray was smoothed across a depth edge.
    cosines = -(cloud[:, :3] * cloud[:, 3:]).sum(1) / np.linalg.norm(cloud[:, :3], axis=1)
    cloud = cloud[cosines > 0.2]
    sample = cloud[np.random.default_rng(0).choice(len(cloud), 3000)]
    seeds = sample[:200]
    heights = sample[:, :3] @ seeds[:, 3:].T - (seeds[:, :3] * seeds[:, 3:]).sum(1)
    heights = heights[:, (abs(heights) < PLANE_TOLERANCE).sum(0).argmax()]
    for _ in range(3):
        inliers = sample[abs(heights) < PLANE_TOLERANCE, :3]
        origin, normal = inliers.mean(0), np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
        normal *= -np.sign(normal @ origin)
        heights = (sample[:, :3] - origin) @ normal
    heights = (cloud[:, :3] - origin) @ normal
    return cloud[(heights > PLANE_TOLERANCE) & (heights < MAX_HEIGHT)]


def sample_voxels(cloud, size):
    """Return one row of `cloud` `[N, 6]` for each voxel."""
    keys = np.floor(cloud[:, :3] / size).astype(np.int64) @ [2**42, 2**21, 1]
    return cloud[np.unique(keys, return_index=True)[1]]


def measure_depth_gaps(points, depth, camera):
    """Return how far the measurement is behind each of `points` `[N, 3]`, or NaN."""
    x, y, z = points.T
    pixels = [camera["fy"] * y / z + camera["cy"], camera["fx"] * x / z + camera["cx"]]
    measured = ndimage.map_coordinates(depth, pixels, order=0)
    return np.where(measured > 0, measured - z, np.nan)


class OpenCVDetector:
    """`PPF3DDetector` and `ICP` of `cv2.ppf_match_3d`, for one model."""

    def __init__(self, path, args):
        mesh = trimesh.load(path, process=False)
        self.vertices, self.args = np.array(mesh.vertices), args
        self.diameter, self.center = compute_diameter(self.vertices), mesh.bounds.mean(0)
        points, faces = trimesh.sample.sample_surface(mesh, MODEL_POINT_COUNT, seed=0)
        normals = mesh.face_normals[faces] * np.sign(mesh.volume)
        self.cloud = np.hstack([points - self.center, normals]).astype(np.float32)
        self.detector = cv2.ppf_match_3d.PPF3DDetector(args.model_step, args.distance_step, 30)
        self.detector.trainModel(self.cloud)

    def transform_cloud(self, pose):
        """Return the model's points `[N, 6]` in `pose`, and their cosines of incidence `[N]`."""
        points = self.cloud[:, :3] @ pose[:3, :3].T + pose[:3, 3]
        normals = self.cloud[:, 3:] @ pose[:3, :3].T
        cosines = -(points * normals).sum(1) / np.linalg.norm(points, axis=1)
        return np.hstack([points, normals]).astype(np.float32), cosines

    def score_pose(self, pose, depth, camera, tolerance):
        """Combine inliers, free space and depth edges along the contour, as pcda does."""
        cloud, cosines = self.transform_cloud(pose)
        gaps = measure_depth_gaps(cloud[cosines > MIN_COSINE, :3], depth, camera)
        agreement = ((abs(gaps) < tolerance).sum() - (gaps > 2 * tolerance).sum()) / (len(gaps) + 1)
        contour, offset = cloud[abs(cosines) <= MIN_COSINE], CONTOUR_OFFSET * self.diameter
        gaps = measure_depth_gaps(contour[:, :3] + offset * contour[:, 3:], depth, camera)
        return agreement * (0.2 + np.count_nonzero(~(gaps <= offset)) / (len(gaps) + 1))

    def refine_pose(self, pose, foreground):
        """Run OpenCV's ICP from the front faces to the nearby foreground."""
        is_near = np.linalg.norm(foreground[:, :3] - pose[:3, 3], axis=1) < 0.7 * self.diameter
        cloud, cosines = self.transform_cloud(pose)
        visible = cloud[cosines > MIN_COSINE][::2].copy()
        if min(is_near.sum(), len(visible)) < 50:
            return pose
        icp = cv2.ppf_match_3d.ICP(50, 0.005, 2.5, 3)
        update = icp.registerModelToScene(visible, foreground[is_near])[2]
        return update @ pose if np.isfinite(update).all() else pose

    def detect_poses(self, foreground, image, count):
        """Return the best `count` poses `[4, 4]` that are at different positions."""
        scene = sample_voxels(foreground, self.args.scene_step * self.diameter)
        results = self.detector.match(scene, self.args.reference_fraction, SCENE_GRID_FRACTION)
        poses = [np.array(result.pose) for result in results]
        poses.sort(key=lambda pose: -self.score_pose(pose, *image, 0.1 * self.diameter))
        dense = sample_voxels(foreground, 0.025 * self.diameter)
        poses = poses[: self.args.refined_count * count]
        poses += [self.refine_pose(pose, dense) for pose in poses]
        kept = []
        for pose in sorted(poses, key=lambda pose: -self.score_pose(pose, *image, INLIER_DISTANCE)):
            distances = [np.linalg.norm(pose[:3, 3] - other[:3, 3]) for other in kept]
            if min(distances, default=np.inf) > self.diameter / 2:
                kept.append(pose)
        to_centered = trimesh.transformations.translation_matrix(-self.center)
        return [pose @ to_centered for pose in kept[:count]]


def backproject_depth(depth, camera):
    """Return the points `[H, W, 3]` of a depth image."""
    rows, columns = np.indices(depth.shape)
    rays = [(columns - camera["cx"]) / camera["fx"], (rows - camera["cy"]) / camera["fy"]]
    return np.dstack([rays[0] * depth, rays[1] * depth, depth]).astype(np.float32)


def main():
    """Print the result of each frame, and the totals."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--start", type=int, default=0, help="index of the first frame")
    parser.add_argument("--step", type=int, default=1, help="distance between frame indices")
    parser.add_argument("--model-step", type=float, default=0.05, help="of the bounding box")
    parser.add_argument("--distance-step", type=float, default=0.05, help="of the diameter")
    parser.add_argument("--scene-step", type=float, default=0.08, help="of the diameter")
    parser.add_argument("--reference-fraction", type=float, default=0.2)
    parser.add_argument("--refined-count", type=int, default=30, help="poses for each object")
    args = parser.parse_args()

    camera = json.loads((args.frames / "camera.json").read_text())
    frames = sorted(json.loads((args.frames / "ground_truth.json").read_text()).items())
    labels = {entry["label"] for _, annotations in frames for entry in annotations}
    detectors = {label: OpenCVDetector(args.models / f"{label}.ply", args) for label in labels}
    errors, times = [], []
    for stem, annotations in frames[args.start :: args.step]:
        depth = cv2.imread(args.frames / f"depth/{stem}.png", cv2.IMREAD_UNCHANGED)
        counts, start = Counter(entry["label"] for entry in annotations), time.process_time()
        depth = depth * float(camera["depth_scale"])
        foreground, image = extract_foreground(backproject_depth(depth, camera)), (depth, camera)
        poses = {
            label: detectors[label].detect_poses(foreground, image, count)
            for label, count in counts.items()
        }
        times.append(time.process_time() - start)
        for entry in annotations:
            vertices = detectors[entry["label"]].vertices
            pose_errors = [
                compute_relative_error(pose[:3, :3], pose[:3, 3], entry, vertices)
                for pose in poses[entry["label"]]
            ]
            errors.append(min(pose_errors, default=np.inf))
        frame_errors = np.round(errors[-len(annotations) :], 3)
        print(f"{stem}: {times[-1]:.2f} s, errors {frame_errors}", flush=True)
    print(
        f"Recall {sum(error < MAX_RELATIVE_ERROR for error in errors)}/{len(errors)}, "
        f"{np.mean(times):.2f} CPU seconds a frame"
    )


if __name__ == "__main__":
    main()

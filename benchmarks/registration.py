"""Measures pose recall and CPU time on depth crops, beside Open3D's FPFH, RANSAC and ICP.

    OMP_NUM_THREADS=1 python benchmarks/registration.py data/tabletop --count 60 --out table.csv

The directory has `cad/` in millimeters, `test/<class>/*.npy` in meters in the camera's frame, and
optionally `test_poses.json`, which maps each crop's relative path to its `label`, `cam_R_m2c` and
`cam_t_m2c` (millimeters). The class `unknown` has objects without a model.

Recognition is scored on all crops. The comparison uses `--count` crops, and gives each method the
true class. A pose is correct if its ADD-S, or ADD for the classes in `--asymmetric`, is below a
tenth of the model's diameter (Hinterstoisser et al., 2012). Times exclude the preparation of the
models, for both methods. Open3D gets the same foreground as pcda, at no cost, and outward normals.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open3d
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from pcda.io.readers import read_shape
from pcda.registration import Decision, ModelCatalog, SurfaceModel
from pcda.registration.poses import build_poses, transform_points
from pcda.registration.scan import prepare_scan

pipelines = open3d.pipelines.registration


def create_cloud(points: NDArray) -> Any:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))


class Open3DBaseline:
    """The global registration of Open3D's tutorial, with a voxel size relative to the model."""

    def __init__(self, model: SurfaceModel, voxel_fraction: float, iteration_count: int) -> None:
        self.voxel_size, self.iteration_count = 2 * model.radius * voxel_fraction, iteration_count
        self.model = create_cloud(model.surfels[:, :3] + model.center)
        self.model.normals = open3d.utility.Vector3dVector(model.surfels[:, 3:].astype(float))
        # Voxel means would merge the two sides of a thin wall, and a prefix is a uniform sample.
        count = min(
            len(model.surfels), int(len(model.surfels) * (model.spacing / self.voxel_size) ** 2)
        )
        self.keypoints = self.model.select_by_index(list(range(count)))
        self.features = self.compute_features(self.keypoints)

    def compute_features(self, cloud: Any) -> Any:
        search = open3d.geometry.KDTreeSearchParamHybrid(5 * self.voxel_size, 100)
        return pipelines.compute_fpfh_feature(cloud, search)

    def register(self, points: NDArray) -> NDArray:
        scan, distance = create_cloud(points), 1.5 * self.voxel_size
        keypoints = scan.voxel_down_sample(self.voxel_size)
        keypoints.estimate_normals(open3d.geometry.KDTreeSearchParamHybrid(2 * self.voxel_size, 30))
        keypoints.orient_normals_towards_camera_location()
        result = pipelines.registration_ransac_based_on_feature_matching(
            keypoints,
            self.keypoints,
            self.compute_features(keypoints),
            self.features,
            mutual_filter=False,
            max_correspondence_distance=distance,
            checkers=[
                pipelines.CorrespondenceCheckerBasedOnEdgeLength(0.9),
                pipelines.CorrespondenceCheckerBasedOnDistance(distance),
            ],
            criteria=pipelines.RANSACConvergenceCriteria(self.iteration_count, 0.999),
        )
        estimation = pipelines.TransformationEstimationPointToPlane()
        result = pipelines.registration_icp(
            scan, self.model, distance, result.transformation, estimation
        )
        return np.linalg.inv(result.transformation)


class PoseScorer:
    """Compares poses with the ground truth of a data set."""

    def __init__(self, directory: Path, catalog: ModelCatalog, asymmetric: list[str]) -> None:
        path = directory / "test_poses.json"
        self.poses = json.loads(path.read_text()) if path.exists() else {}
        self.asymmetric = asymmetric
        labels = {pose["label"] for pose in self.poses.values()}
        self.vertices = {label: read_shape(catalog.paths[label]).points / 1000 for label in labels}
        self.diameters = {
            label: pdist(vertices[ConvexHull(vertices).vertices]).max()
            for label, vertices in self.vertices.items()
        }

    def is_correct(self, name: str, pose: NDArray | None) -> bool:
        if pose is None:
            return False
        truth = self.poses[name]
        label, rotation = truth["label"], np.reshape(truth["cam_R_m2c"], (3, 3))
        expected_pose = build_poses(rotation, np.divide(truth["cam_t_m2c"], 1000))
        expected = transform_points(expected_pose, self.vertices[label])
        predicted = transform_points(pose, self.vertices[label])
        if label in self.asymmetric:
            errors = np.linalg.norm(predicted - expected, axis=1)
        else:
            errors, _ = KDTree(predicted).query(expected)
        return bool(errors.mean() < 0.1 * self.diameters[label])


def measure_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function`, and its CPU time in milliseconds."""
    start = time.process_time()
    return function(), 1000 * (time.process_time() - start)


def evaluate_recognition(
    directory: Path, catalog: ModelCatalog, scorer: PoseScorer
) -> pd.DataFrame:
    """Match every test crop against all models, and return one row per crop."""
    rows = []
    for path in sorted(directory.glob("test/*/*.npy")):
        match, milliseconds = measure_call(partial(catalog.match, np.load(path)))
        name = path.relative_to(directory).as_posix()
        label = "unknown" if match.decision == Decision.NO_FIT else match.label
        row = {"file": name, "label": label, "fitness": match.fitness, "cpu_ms": milliseconds}
        is_correct = label == path.parent.name
        row["unknown_rejected" if path.parent.name == "unknown" else "known_correct"] = is_correct
        if name in scorer.poses:
            row["pose_recall"] = is_correct and scorer.is_correct(name, match.pose)
        if match.pose is not None:
            values = *Rotation.from_matrix(match.pose[:3, :3]).as_quat(), *match.pose[:3, 3]
            row |= zip(["qx", "qy", "qz", "qw", "tx", "ty", "tz"], values, strict=True)
        rows.append(row)
    return pd.DataFrame(rows)


def compare_methods(
    directory: Path, catalog: ModelCatalog, scorer: PoseScorer, count: int
) -> pd.DataFrame:
    """Return the pose recall and the mean CPU time of each method, given the true class."""
    rows = []
    for name in np.random.default_rng(0).permutation(sorted(scorer.poses))[:count]:
        points, model = np.load(directory / name), catalog.get_model(scorer.poses[name]["label"])
        fit, milliseconds = measure_call(partial(catalog.registration.register, model, points))
        rows.append(("pcda", scorer.is_correct(name, fit and fit.pose), milliseconds))
        foreground = prepare_scan(points).foreground
        for divisor, iteration_count in [(20, 100_000), (30, 10_000), (30, 100_000), (45, 100_000)]:
            baseline = Open3DBaseline(model, 1 / divisor, iteration_count)
            pose, milliseconds = measure_call(partial(baseline.register, foreground))
            method = f"Open3D, voxel 1/{divisor}, {iteration_count:,} iterations"
            rows.append((method, scorer.is_correct(name, pose), milliseconds))
    table = pd.DataFrame(rows, columns=["method", "pose_recall", "cpu_ms"]).groupby("method").mean()
    return table.assign(pose_recall=100 * table["pose_recall"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=60, help="crops in the comparison")
    parser.add_argument("--asymmetric", nargs="*", default=["ape"], help="classes scored by ADD")
    parser.add_argument("--out", type=Path, help="a CSV file for the result of each crop")
    args = parser.parse_args()
    open3d.utility.random.seed(0)
    catalog = ModelCatalog(args.directory / "cad", model_unit="mm", scan_unit="m")
    scorer = PoseScorer(args.directory, catalog, args.asymmetric)
    catalog.match(np.load(next(args.directory.glob("test/*/*.npy"))))  # Prepare and compile.

    table = evaluate_recognition(args.directory, catalog, scorer)
    scores = table.filter(["known_correct", "unknown_rejected", "pose_recall"]).astype(float)
    print((100 * scores.mean()).round(1).to_string())
    print(
        f"{table['cpu_ms'].mean():.1f} ms of CPU time per crop, among {len(catalog.labels)} models"
    )
    if args.out:
        table.to_csv(args.out, index=False)
    if args.count and scorer.poses:
        print(compare_methods(args.directory, catalog, scorer, args.count).round(1).to_markdown())


if __name__ == "__main__":
    main()

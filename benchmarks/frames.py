"""Measure the detection of CAD models in whole depth frames.

python benchmarks/frames.py CAD_DIR FRAME_DIR [--start 0] [--step 1] [--labels NAME...]

CAD_DIR has one mesh in millimeters for each class. FRAME_DIR has camera.json, depth/*.png and
ground_truth.json, which lists each frame's objects with label, cam_R_m2c and cam_t_m2c, as in BOP.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from pose_errors import MAX_RELATIVE_ERROR, compute_relative_error
from scipy.spatial.transform import Rotation

from pcda.inference.model_detection import ModelDetector
from pcda.io.cameras import CameraFile
from pcda.io.readers import read_shape
from pcda.io.scenes import read_scene
from pcda.registration import ModelCatalog
from pcda.registration.catalog import find_model_files


def parse_pose(item):
    """Return an object's rotation matrix, and its translation in millimeters."""
    rotation = Rotation.from_quat([item.columns[f"q{axis}"] for axis in "xyzw"])
    return rotation.as_matrix(), [1000 * item.columns[f"t{axis}"] for axis in "xyz"]


def main():
    """Print the result of each frame, and the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--start", type=int, default=0, help="index of the first frame")
    parser.add_argument("--step", type=int, default=1, help="distance between frame indices")
    parser.add_argument("--labels", nargs="+", help="classes to search for; default: all")
    args = parser.parse_args()

    paths = find_model_files(args.models)
    paths = {label: paths[label] for label in args.labels or paths}
    detector = ModelDetector(ModelCatalog(paths, "mm", "m"))
    camera = CameraFile(args.frames / "camera.json")
    frames = sorted(json.loads((args.frames / "ground_truth.json").read_text()).items())
    match_count = predicted_count = expected_count = 0
    times = []
    for stem, annotations in frames[args.start :: args.step]:
        scene = read_scene(args.frames / f"depth/{stem}.png", camera)
        start = time.process_time()
        objects = detector(scene).objects
        times.append(time.process_time() - start)
        annotations = [entry for entry in annotations if entry["label"] in paths]
        errors = []
        for entry in annotations:
            vertices = np.array(read_shape(paths[entry["label"]]).points, np.float64)
            items = [item for item in objects if item.label == entry["label"]]
            item_errors = [
                compute_relative_error(*parse_pose(item), entry, vertices) for item in items
            ]
            errors.append(min(item_errors, default=np.inf))
        # Other classes may be present without annotations, so they do not count for precision.
        labels = {entry["label"] for entry in annotations}
        match_count += sum(error < MAX_RELATIVE_ERROR for error in errors)
        predicted_count += sum(item.label in labels for item in objects)
        expected_count += len(annotations)
        found = ", ".join(f"{item.label} {item.confidence:.2f}" for item in objects)
        print(f"{stem}: {times[-1]:.2f} s, errors {np.round(errors, 3)}: {found}", flush=True)
    # The first frame also loads the models and builds their tables.
    print(
        f"Recall {match_count}/{expected_count}, precision {match_count}/{predicted_count}, "
        f"{np.mean(times[1:] or times):.2f} CPU seconds a frame"
    )


if __name__ == "__main__":
    main()

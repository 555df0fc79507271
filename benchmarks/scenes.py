"""Measure instance extraction and classification, and draw the pictures of docs/scenes.md.

python benchmarks/scenes.py stacks DIR      # camera.json, depth/*.png and mask/*.png
python benchmarks/scenes.py streets DIR [--checkpoint FILE]    # velodyne/*.bin and labels/*.label
python benchmarks/scenes.py labels DIR --table labels.csv      # fills in the true classes
python benchmarks/scenes.py tile DIR [--points 5000000]    # writes and extracts DIR/tile.laz
python benchmarks/scenes.py pictures docs/images
"""

import argparse
import csv
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import laspy
import numpy as np

from pcda.apis import Inferencer
from pcda.instances import InstanceExtractor
from pcda.instances.result import SUPPORT
from pcda.io.cameras import CameraFile
from pcda.io.scene_labels import KITTI_CODES
from pcda.io.scenes import Scene, read_image, read_scene
from pcda.visualization.scenes import render_scene

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import generated_scenes

MIN_PIXELS, MIN_IOU = 300, 0.75
STREET_CLASSES = ("car", "pole", "tree", "building")
STREET_LABELS = (*STREET_CLASSES, "unknown")
GROUND_CODES = (40, 44, 48, 49, 60, 72)
TUNING_PLACES = ("00", "03", "05")
TILE_SLOPE = 0.08
BLOCK_POINTS = 38_800  # of `generate_street`, at its default density


def measure_extraction(extractor, scenes):
    """Yield each scene's result and CPU seconds, after one warm-up call."""
    extractor(scenes[0])
    for scene in scenes:
        start = time.process_time()
        result = extractor(scene)
        yield result, time.process_time() - start


def count_overlaps(predicted, expected, column_count):
    keys = predicted.astype(np.int64) * column_count + expected
    size = (predicted.max() + 1) * column_count
    return np.bincount(keys, minlength=size).reshape(-1, column_count)


def score_stacks(args):
    """Print the F1 of instance masks. In a mask, 0 is unmeasured and 1 is the table."""
    camera = CameraFile(args.directory / "camera.json")
    paths = sorted(
        args.directory.glob("depth/*.png"),
        key=lambda path: (path.stem[0], int(re.findall(r"\d+", path.stem)[0])),
    )
    scenes = [read_scene(path, camera) for path in paths]
    rows = []
    measurements = measure_extraction(InstanceExtractor(), scenes)
    for path, (result, seconds) in zip(paths, measurements, strict=True):
        mask = read_image(args.directory / "mask" / path.name).ravel()
        overlap = count_overlaps(result.instances[mask > 0].clip(0), mask[mask > 0], 256)
        predicted_sizes, expected_sizes = overlap.sum(1), overlap.sum(0)
        ious = (overlap / (predicted_sizes[:, None] + expected_sizes - overlap).clip(1))[1:, 2:]
        ious = ious[predicted_sizes[1:] >= MIN_PIXELS][:, expected_sizes[2:] >= MIN_PIXELS]
        rows.append([(ious >= MIN_IOU).sum(), *ious.shape, seconds])
    for name, subset in ("tuning", rows[::2]), ("held out", rows[1::2]), ("all", rows):
        matched, predicted, expected, seconds = np.mean(subset, 0)
        print(
            f"{name}: precision {100 * matched / predicted:.1f}, "
            f"recall {100 * matched / expected:.1f}, "
            f"F1 {200 * matched / (predicted + expected):.1f}, {seconds:.3f} CPU s"
        )


def read_street_codes(path):
    """Return the SemanticKITTI code of each point of the sweep `path`. 0 and 1 are unlabeled."""
    return np.fromfile(path.parents[1] / "labels" / f"{path.stem}.label", "<u4") & 0xFFFF


def compute_majority_classes(instances, codes):
    """Return each instance's index into `STREET_LABELS`, by the majority of its labeled points."""
    other = len(STREET_CLASSES)
    masks = [np.isin(codes, KITTI_CODES[name]) for name in STREET_CLASSES]
    classes = np.select([*masks, codes > 1], range(other + 1), other + 1)
    overlap = count_overlaps(instances.clip(0), classes, other + 2)[:, :-1]
    return np.where(overlap.any(1), overlap.argmax(1), other)


def fill_label_table(args):
    """Fill in a table from `pcda label` with the majority class of each crop."""
    with args.table.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    classes_by_sweep = {}
    for row in rows:
        name, instance = re.fullmatch(r"(.+)\.object(\d+)\.ply", Path(row[0]).name).groups()
        if name not in classes_by_sweep:
            path = args.directory / "velodyne" / name
            instances = InstanceExtractor()(read_scene(path)).instances
            classes_by_sweep[name] = compute_majority_classes(instances, read_street_codes(path))
        row[1] = STREET_LABELS[classes_by_sweep[name][int(instance)]]
    with args.table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def score_streets(args):
    """Print each class's point IoU, for a checkpoint or for the majority class of each object."""
    paths = sorted(args.directory.glob("velodyne/*.bin"))
    scenes = [read_scene(path) for path in paths]
    rows, other = [], len(STREET_CLASSES)
    process = Inferencer(args.checkpoint).predict_scene if args.checkpoint else InstanceExtractor()
    for path, (result, seconds) in zip(paths, measure_extraction(process, scenes), strict=True):
        codes = read_street_codes(path)
        classes = compute_majority_classes(result.instances, codes)
        if args.checkpoint:
            for item in result.objects:
                classes[item.instance] = STREET_LABELS.index(item.label)
        instances, codes = result.instances[codes > 1], codes[codes > 1]
        masks = [np.isin(codes, KITTI_CODES[name]) for name in STREET_CLASSES]
        predicted = np.where(instances > 0, classes[instances.clip(0)], other)
        pairs = [(predicted == index, mask) for index, mask in enumerate(masks)]
        pairs.append((instances == SUPPORT, np.isin(codes, GROUND_CODES)))
        counts = [[(first & second).sum(), (first | second).sum()] for first, second in pairs]
        rows.append([*np.ravel(counts), len(result.objects), seconds])
    is_tuning = np.array([path.stem.startswith(TUNING_PLACES) for path in paths])
    for name, mask in ("tuning", is_tuning), ("held out", ~is_tuning), ("all", slice(None)):
        *counts, object_count, seconds = np.array(rows)[mask].mean(0)
        ious = 100 * np.divide(counts[::2], counts[1::2])
        scores = zip([*STREET_CLASSES, "ground"], ious, strict=True)
        print(
            f"{name}: {', '.join(f'{key} {iou:.1f}' for key, iou in scores)}, "
            f"mIoU {ious[:other].mean():.1f}, {object_count:.0f} objects, {seconds:.3f} CPU s"
        )


def measure_tile(args):
    """Print the time, peak memory and accuracy of `pcda extract` on a generated LAZ file.

    The file is written in strips, because a child process inherits this one's peak memory.
    """
    side = int(np.ceil(np.sqrt(args.points / BLOCK_POINTS)))
    points, expected = generated_scenes.generate_street((1, side), slope=TILE_SLOPE)
    header = laspy.LasHeader(point_format=6)
    header.scales, header.offsets = [0.001] * 3, [5e5, 5e6, 0]
    args.directory.mkdir(parents=True, exist_ok=True)
    with laspy.open(args.directory / "tile.laz", "w", header=header) as writer:
        for strip in range(side):
            records = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
            shift = header.offsets + 24 * strip * np.array([1, 0, TILE_SLOPE])
            records.x, records.y, records.z = (points + shift).T
            writer.write_points(records)
    command = [sys.executable, "-m", "pcda", "extract", "tile.laz", "--overwrite"]
    subprocess.run(command, cwd=args.directory, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    ious = []
    with laspy.open(args.directory / "objects/tile.laz.instances.laz") as reader:
        for records in reader.chunk_iterator(len(points)):
            ious += list(generated_scenes.compute_best_ious(records["instance"], expected))
    print(
        f"{side * len(points):,} points: {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB; {sum(iou > MIN_IOU for iou in ious)} of "
        f"{len(ious)} objects have an IoU above {MIN_IOU}; the lowest is {min(ious):.2f}"
    )


def draw_pictures(args):
    """Draw the objects of a generated depth frame and of a generated street."""
    depth, _, camera = generated_scenes.render_boxes(generated_scenes.STACKED_BOXES, width=560)
    street = Scene(generated_scenes.generate_street((3, 1), density=50)[0], "m")
    for name, scene in ("table", Scene.from_depth(depth, camera)), ("street", street):
        picture = render_scene(InstanceExtractor()(scene)).quantize(96)
        picture.save(args.directory / f"scene_{name}.png", optimize=True)


COMMANDS = {
    "stacks": score_stacks,
    "streets": score_streets,
    "labels": fill_label_table,
    "tile": measure_tile,
    "pictures": draw_pictures,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--points", type=int, default=5_000_000, help="size of the tile")
    parser.add_argument("--checkpoint", type=Path, help="classifier of the streets' objects")
    parser.add_argument("--table", type=Path, default=Path("labels.csv"), help="from pcda label")
    arguments = parser.parse_args()
    COMMANDS[arguments.command](arguments)

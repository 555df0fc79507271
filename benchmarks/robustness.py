"""Measures a trained model's robustness to outliers and non-uniform density, on .npy files.

    python benchmarks/robustness.py CHECKPOINT DIRECTORY OUT.csv

The layout is `<class>/test/*.npy`, or for segmentation `test/*.npy` with labels in column four.
Only the original points are scored.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.metrics import jaccard_score

from pcda.apis import Inferencer

Points = NDArray[np.float64]  # centred, with a radius of 1


def _sample_offset(rng: Generator, radii: float) -> Points:
    direction = rng.normal(size=(1, 3))
    return radii * direction / np.linalg.norm(direction)


def _oversample_top_quartile(points: Points, rng: Generator) -> Points:
    top = points[points[:, 2] > np.quantile(points[:, 2], 0.75)]
    return rng.normal(top.repeat(9, 0), 0.003)


PERTURBATIONS: dict[str, Callable[[Points, Generator], Points]] = {
    "Nothing": lambda points, rng: points[:0],
    "One point, 2 radii from the centre": lambda points, rng: _sample_offset(rng, 2),
    "One point, 5 radii from the centre": lambda points, rng: _sample_offset(rng, 5),
    "One point at the centre": lambda points, rng: np.zeros((1, 3)),
    "A cluster of 20 points, 3 radii from the centre": lambda points, rng: rng.normal(
        _sample_offset(rng, 3), 0.05, (20, 3)
    ),
    "20 points scattered within 4 radii": lambda points, rng: rng.uniform(-4, 4, (20, 3)),
    "The top quarter, ten times as dense": _oversample_top_quartile,
}


def score_file(inferencer: Inferencer, file: Path, perturbation: str, rng: Generator) -> float:
    """Return whether the perturbed cloud is classified correctly, or its mean IoU."""
    table = np.load(file).astype(np.float64)
    points = table[:, :3] - table[:, :3].mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    (result,) = inferencer(np.vstack([points, PERTURBATIONS[perturbation](points, rng)]))
    if result.parts is None:
        return result.label == file.parts[-3]
    return jaccard_score(table[:, 3], result.parts[: len(table)], average="macro")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "checkpoint", "directory", "out":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    inferencer, files = Inferencer(args.checkpoint), sorted(args.directory.glob("**/test/*.npy"))
    rows = []
    for perturbation in PERTURBATIONS:
        rng = np.random.default_rng(0)
        scores = [score_file(inferencer, file, perturbation, rng) for file in files]
        rows.append({"added": perturbation, "score": round(100 * np.mean(scores), 2)})
    pd.DataFrame(rows).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()

"""Insertion of synthetic outliers into a batch."""

import torch

from pcda.clouds import OOD_LABEL
from pcda.simulation.synthetic_outliers import insert_synthetic_outliers


def test_synthetic_outliers_replace_only_the_requested_fraction():
    points = torch.rand(1, 200, 3).expand(40, -1, -1) - 0.5
    clouds = {"points": points, "labels": torch.zeros(40).long(), "size": torch.ones(40)}
    mixed = insert_synthetic_outliers(clouds, 0.5)
    assert mixed["labels"].tolist() == [OOD_LABEL] * 20 + [0] * 20
    metric_points = mixed["points"] * mixed["size"][:, None, None]
    displacements = (metric_points - points).norm(dim=2).mean(1)
    assert displacements[:20].min() > 0.05 and displacements[20:].max() == 0

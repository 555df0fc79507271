"""The share of a labeled batch that the rows of `--labels` fill."""

import numpy as np
import pytest

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.datasets.samplers import MixedBatchSampler


class GivenLabels(list):
    def get_class_indices(self):
        return np.array(self)


@pytest.mark.parametrize(
    ("known_count", "ood_count", "known_slots", "ood_slots"),
    [(8, 0, 8, 0), (7, 1, 7, 1), (4, 4, 4, 2), (0, 5, 0, 2)],
)
def test_ood_rows_fill_at_most_a_sixteenth_of_a_batch(
    known_count, ood_count, known_slots, ood_slots
):
    given = GivenLabels([0] * known_count + [OOD_LABEL] * ood_count)
    (group,) = MixedBatchSampler(given=0.25).sample_groups(
        given, np.full(3, UNLABELLED), (2000, 32), np.random.default_rng(0)
    )
    is_ood = given.get_class_indices()[group.indices] == OOD_LABEL
    assert is_ood.sum(1).mean() == pytest.approx(ood_slots, abs=0.1)
    assert (~is_ood).sum(1).mean() == pytest.approx(known_slots, abs=0.1)

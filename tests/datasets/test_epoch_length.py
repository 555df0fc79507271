"""The forms of `train_dataloader.steps_per_epoch`."""

import pytest

from pcda.datasets.epoch_length import compute_epoch_length
from pcda.errors import PcdaError


class Source(list):
    classes = ("bolt", "nut", "washer")


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (7, 7),
        ("source", 10),
        ("shorter", 5),
        ({"per_cloud": 0.1, "per_class": 2, "minimum": 1, "maximum": 99}, 21),
        ({"per_cloud": 0.1, "minimum": 20, "maximum": 99}, 20),
        ({"per_class": 50, "minimum": 1, "maximum": 99}, 99),
    ],
)
def test_epoch_length_follows_the_option(option, expected):
    assert compute_epoch_length(option, Source(range(100)), range(50), 10) == expected


@pytest.mark.parametrize("option", [0, 2.5, "longer", {"per_step": 1}])
def test_invalid_option_raises_an_error_that_names_the_key(option):
    with pytest.raises(PcdaError, match="steps_per_epoch"):
        compute_epoch_length(option, Source(range(100)), range(50), 10)

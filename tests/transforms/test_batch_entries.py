import pytest
import torch

from pcda.clouds import declare_entry, join_points, keep_points, take_first_points, take_points
from pcda.errors import PcdaError

declare_entry("test_box", "cloud")
declare_entry("test_weights", "point")

POINT_OPERATIONS = [
    lambda clouds: take_points(clouds, torch.tensor([[2, 0], [1, 1]])),
    lambda clouds: take_first_points(clouds, 2),
    lambda clouds: keep_points(clouds, clouds["points"][..., 0] % 2 == 0),
    lambda clouds: join_points(clouds, clouds),
]


@pytest.mark.parametrize("operation", POINT_OPERATIONS)
@pytest.mark.parametrize("point_count", [3, 5])  # with 3, a rotation has the shape of the points
def test_point_operations_index_only_per_point_entries(operation, point_count):
    points = torch.arange(2.0 * point_count * 3).view(2, point_count, 3)
    per_cloud = {"rotation": torch.rand(2, 3, 3), "test_box": torch.rand(2, 3)}
    per_point = dict.fromkeys(["labels", "test_weights", "undeclared"], points[..., 0])
    result = operation({"points": points, **per_cloud, **per_point})

    for key, expected in per_cloud.items():
        assert torch.equal(result[key], expected)
    for key in per_point:
        assert torch.equal(result[key], result["points"][..., 0])


def test_undeclared_entry_without_a_point_dimension_raises():
    with pytest.raises(PcdaError, match=r"'pose' has shape \[2, 4, 4\].*declare_entry"):
        take_first_points({"points": torch.rand(2, 9, 3), "pose": torch.rand(2, 4, 4)}, 2)


@pytest.mark.parametrize(("key", "scope"), [("points", "cloud"), ("labels", "point"), ("a", "row")])
def test_invalid_declaration_raises(key, scope):
    with pytest.raises(PcdaError, match="scope"):
        declare_entry(key, scope)

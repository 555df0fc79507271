"""TF32 applies to products of features, and never to products of coordinates."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pcda import ops
from pcda.ops.products import matmul_fp32, use_tf32


class PrecisionRecorder(TorchDispatchMode):
    """Collects torch's precision setting at each matrix product."""

    def __init__(self):
        super().__init__()
        self.precisions = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__.endswith("mm"):
            self.precisions.add(torch.get_float32_matmul_precision())
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("width", "function", "expected"),
    [
        (16, lambda x: ops.linear(x, x[0]), "high"),
        (3, lambda x: ops.linear(x, x[0]), "highest"),
        (3, lambda x: matmul_fp32(x, x.mT), "highest"),
        (16, lambda x: ops.knn(x, x, 2), "highest"),
    ],
    ids=["features", "coordinates", "rotation", "neighbor search"],
)
def test_product_precision_under_tf32(width, function, expected):
    with ops.using("portable"), use_tf32(True), PrecisionRecorder() as recorder:
        function(torch.rand(2, 5, width))
        assert torch.get_float32_matmul_precision() == "high"
    assert recorder.precisions == {expected}
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_tf32_rounds_features_but_keeps_neighbors():
    x = torch.rand(4, 512, 64, device="cuda")
    product, neighbors = ops.linear(x, x[0]), ops.knn(x, x, 20)
    with use_tf32(True):
        assert ops.knn(x, x, 20).equal(neighbors)
        assert 1e-6 < (ops.linear(x, x[0]) - product).norm() / product.norm() < 2e-3

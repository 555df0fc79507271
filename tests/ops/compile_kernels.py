"""Compile each Triton kernel with the launch arguments of a full-size DGCNN, without a GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget

from pcda.ops.cuda import activations, dense, edges, launch, sampling, search

POINTER_TYPES = {
    torch.float32: "*fp32",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
}
SCALAR_TYPES = {int: "i32", float: "fp32"}
SHARED_MEMORY_KIB = {80: 99, 90: 227}  # the lowest limit on Ampere, and the limit on Hopper


def get_triton_type(arg):
    return POINTER_TYPES[arg.dtype] if torch.is_tensor(arg) else SCALAR_TYPES[type(arg)]


def compile_kernel(kernel, grid, *args, num_warps=4, num_stages=3, **constants):
    arg_types = [get_triton_type(arg) for arg in args]
    signature = dict(zip(kernel.arg_names, arg_types + ["constexpr"] * len(constants), strict=True))
    for arch, shared_kib in SHARED_MEMORY_KIB.items():
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(
            source, GPUTarget("cuda", arch, 32), {"num_warps": num_warps, "num_stages": num_stages}
        )
        assert compiled.asm["cubin"] and compiled.metadata.shared <= shared_kib * 1024
        print(f"{kernel.__module__}.{kernel.__name__} sm_{arch}")


for module in dense, launch, sampling, search:
    module.launch_kernel = compile_kernel

points, x, weight = torch.zeros(2, 1024, 3), torch.zeros(2, 1024, 128), torch.zeros(1024, 128)
search.knn(points, points, 1)
graph = search.knn(x, x, 20)
sampling.farthest_point_sample(points, 512, torch.zeros(2, dtype=torch.int64))
_, argmax, *_ = edges.compute_edge_max(x, x, graph, True)
edges.compute_edge_max_backward(x, x, graph, argmax, x, torch.zeros(3, 128))
expanded = edges.expand_edges(x, x, graph, 0.2)
edges.expand_edges_backward(x, x, graph, 0.2, expanded)
activations.apply_activation(x, *weight[:3], 0.2)
activations.apply_activation_backward(x, *weight[:3], 0.2, x)
dense.compute_linear_max(x, weight, True, True)
for groups in x, expanded.flatten(0, 1):
    max_values, argmax, *_ = dense.compute_linear_max(groups, weight, True, False)
    dense.compute_linear_max_backward(groups, weight, argmax, max_values, groups)

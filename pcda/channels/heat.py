"""The heat kernel signature (Sun et al., 2009), a nearly isometry-invariant descriptor."""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from pcda.channels.base import Array, Channel, Sample
from pcda.errors import require
from pcda.geometry.normals import find_sorted_neighbors, fit_plane_normals
from pcda.registry import CHANNELS

MAX_NODES = 2048  # other points take the values of their nearest node
NEIGHBOR_COUNT = 7  # graph edges per node
NORMAL_NEIGHBOR_COUNT = 5
OFF_SURFACE_SINE = 0.4  # the Gaussian scale of the sine between an edge and the tangent plane
MIN_EDGE_WEIGHT = 1e-4
EIGENPAIR_COUNT = 48
EIGENVALUE_SHIFT = 1e-4  # makes the Laplacian invertible
MIN_TIME, MAX_TIME = 0.06, 6.0  # diffusion times, with the n-th eigenvalue scaled to about n
MIN_SPARSE_NODES = 256  # smaller graphs use the dense eigensolver


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.sparse.linalg  # noqa: F401  (the controller detects only loaded libraries)

    return ThreadpoolController()


def _build_adjacency_matrix(points: Array) -> Any:
    """Build a kNN graph whose off-surface edges have low weights, to separate touching limbs."""
    from scipy import sparse  # imported lazily to keep start-up fast

    graph = find_sorted_neighbors(points, points, NEIGHBOR_COUNT + 1)
    normals = fit_plane_normals(points[graph[:, : NORMAL_NEIGHBOR_COUNT + 1]])
    neighbors = graph[:, 1:]
    edges = points[neighbors] - points[:, None]
    lengths = np.linalg.norm(edges, axis=2).clip(1e-9)
    sines = [
        np.abs((edges * end_normals).sum(2)) / lengths
        for end_normals in (normals[:, None], normals[neighbors])
    ]
    spacing = np.median(lengths[:, :4].mean(1))
    exponents = (lengths / spacing) ** 2 / 2 + (np.maximum(*sines) / OFF_SURFACE_SINE) ** 2
    row_offsets = np.arange(len(points) + 1) * neighbors.shape[1]
    weights = np.exp(-exponents).ravel() + MIN_EDGE_WEIGHT
    directed = sparse.csr_array((weights, neighbors.ravel(), row_offsets), shape=(len(points),) * 2)
    return directed.maximum(directed.T)


def _compute_smallest_eigenpairs(adjacency: Any) -> tuple[Array, Array]:
    """Return the graph Laplacian's smallest eigenvalues `[K]` and eigenvectors `[n, K]`."""
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    size, degrees = adjacency.shape[0], adjacency.sum(1)
    laplacian = sparse.diags_array(degrees) - adjacency
    if size < MIN_SPARSE_NODES:
        eigenvalues, eigenvectors = np.linalg.eigh(laplacian.toarray())
    else:
        initial_vector = np.random.default_rng(0).normal(size=size)
        # A positive definite matrix needs no pivoting, which gives sparser factors than eigsh's.
        shifted = (laplacian + EIGENVALUE_SHIFT * sparse.eye_array(size)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        inverse = LinearOperator(shifted.shape, factors.solve, dtype=shifted.dtype)
        eigenvalues, eigenvectors = eigsh(
            laplacian,
            EIGENPAIR_COUNT,
            sigma=-EIGENVALUE_SHIFT,
            v0=initial_vector,
            tol=1e-5,
            OPinv=inverse,
        )
    smallest = eigenvalues.argsort()[:EIGENPAIR_COUNT]
    return eigenvalues[smallest].clip(0), eigenvectors[:, smallest]


@CHANNELS.register_module()
class HeatKernel(Channel):
    """The logarithm of the heat kernel signature, divided by its mean over the cloud.

    It is largest at extremities, and invariant to rotation, translation and scale.

    Args:
        times: The number of diffusion times, which is the channel's width.
    """

    entry, is_slow = "intrinsic", True

    def __init__(self, times: int = 10) -> None:
        require(0 < times <= 100, f"HeatKernel: times must be from 1 to 100, not {times}.")
        self.width = times

    def __call__(self, sample: Sample) -> Array:
        nodes = np.unique(sample.points[:MAX_NODES], axis=0).astype(np.float64)
        # Idle BLAS threads would slow down torch.
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            eigenpairs = _compute_smallest_eigenpairs(_build_adjacency_matrix(nodes))
            signatures = self._compute_signatures(*eigenpairs)
        return signatures[find_sorted_neighbors(sample.points, nodes, 1)[:, 0]]

    def _compute_signatures(self, eigenvalues: Array, eigenvectors: Array) -> Array:
        upper_indices = np.arange(len(eigenvalues))[len(eigenvalues) // 3 :]
        # By Weyl's law, the eigenvalues of a surface grow linearly with their index.
        upper_mean = max(eigenvalues[upper_indices].mean(), 1e-9)
        rates = eigenvalues * (upper_indices + 0.5).mean() / upper_mean
        times = np.geomspace(MIN_TIME, MAX_TIME, self.width)
        heat = np.square(eigenvectors) @ np.exp(-np.outer(rates, times))
        return np.log((heat / heat.mean(0)).clip(1e-3))

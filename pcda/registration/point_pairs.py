"""Pose hypotheses by point pair voting (Drost et al., CVPR 2010).

A pair is described in cylindrical coordinates about its first point's normal. Equal scene pairs
vote once, as in Hinterstoisser et al., ECCV 2016, which limits the weight of planes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, int32, uint32
from scipy.spatial.transform import Rotation

from pcda.registration.jit import Array, compile_kernel
from pcda.registration.model import SurfaceModel
from pcda.registration.poses import build_poses, build_view_rotations

STEP_FACTOR = 0.14  # The sampling step, in units of the model's radius
MAX_MODEL_POINTS = 600  # `_find_peak` allows up to 1,024.
MAX_DISTANCE = 10  # between the points of a pair, in steps
NORMAL_BIN_COUNT = 5  # for each coordinate
KEY_COUNT = MAX_DISTANCE * (2 * MAX_DISTANCE + 1) * NORMAL_BIN_COUNT**3
# An azimuth has 8 bits, of which the upper 4 select an accumulator bin.
AZIMUTH_COUNT, ROTATION_BIN_COUNT = 256, 16
BIN_ANGLES = (np.arange(ROTATION_BIN_COUNT) + 0.5) * math.tau / ROTATION_BIN_COUNT
BIN_ROTATIONS = Rotation.from_rotvec(BIN_ANGLES[:, None] * [0, 0, 1]).as_matrix()


class PairTable(NamedTuple):
    """The point pairs of a model, sorted by key.

    Attributes:
        step: The sampling step.
        positions: The sampled surfels, in units of `step`, shape `[M, 3]`.
        rotations: Rotations that map each surfel's normal to +z, shape `[M, 3, 3]`.
        offsets: The first entry of each key, shape `[KEY_COUNT + 1]`.
        entries: `first point index * AZIMUTH_COUNT + azimuth` for each pair.
    """

    step: float
    positions: Array
    rotations: Array
    offsets: Array
    entries: Array


# As in icp.py, the kernels make branchless passes over single-precision rows, which are vectorized.
# `points` has shape `[6, N]`: positions in units of the step, sorted by x, and unit normals.


@compile_kernel
def _gather_neighbors(
    points: Array, i: int, start: int, stop: int, indices: Array, neighbors: Array
) -> int:
    """Copy the offsets and normals of the points near point `i`, and return their count."""
    x, y, z = points[0, i], points[1, i], points[2, i]
    xs, ys, zs = points[0, start:stop], points[1, start:stop], points[2, start:stop]
    for j in range(len(xs)):
        dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
        indices[j] = dx * dx + dy * dy + dz * dz < float32(MAX_DISTANCE**2 - 0.01)
    count = 0
    for j in range(len(xs)):
        is_near = indices[j]
        indices[uint32(count)] = start + j
        count += is_near
    for row in range(6):
        origin = points[row, i] if row < 3 else float32(0)
        for j in range(count):
            neighbors[row, j] = points[row, indices[j]] - origin
    return count


@compile_kernel
def _describe_pairs(neighbors: Array, count: int, rotation: Array, codes: Array) -> None:
    """Fill `codes` with `key * AZIMUTH_COUNT + azimuth`, or -1 where the azimuth is unstable."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = rotation
    half, one = float32(0.5), float32(1)
    bin_scale, bin_offset = float32(0.499 * NORMAL_BIN_COUNT), float32(NORMAL_BIN_COUNT / 2)
    for j in range(count):
        a, b, c = neighbors[0, j], neighbors[1, j], neighbors[2, j]
        x, y, z = xx * a + xy * b + xz * c, yx * a + yy * b + yz * c, zx * a + zy * b + zz * c
        a, b, c = neighbors[3, j], neighbors[4, j], neighbors[5, j]
        nx, ny, nz = xx * a + xy * b + xz * c, yx * a + yy * b + yz * c, zx * a + zy * b + zz * c
        radius = np.sqrt(x * x + y * y + float32(1e-9))
        x, y = x / radius, y / radius
        key = int32(radius) * (2 * MAX_DISTANCE + 1) + int32(z + float32(MAX_DISTANCE) + half)
        key = key * NORMAL_BIN_COUNT + int32((nx * x + ny * y) * bin_scale + bin_offset)
        key = key * NORMAL_BIN_COUNT + int32((ny * x - nx * y) * bin_scale + bin_offset)
        key = key * NORMAL_BIN_COUNT + int32(nz * bin_scale + bin_offset)
        # atan2(y, x) / tau, from a polynomial for the arcsine whose error is below 0.001
        sine = min(abs(x), abs(y))
        angle = sine * (float32(0.1571) + float32(0.0388) * sine * sine)
        angle = float32(0.25) - angle if abs(y) > abs(x) else angle
        angle = half - angle if x < 0 else angle
        angle = one - angle if y < 0 else angle
        azimuth = int32(angle * float32(AZIMUTH_COUNT)) & (AZIMUTH_COUNT - 1)
        codes[j] = key * AZIMUTH_COUNT + azimuth if radius >= one else -1


@compile_kernel
def _find_peak(codes: Array, offsets: Array, entries: Array, votes: Array, flags: Array) -> int:
    """Accumulate `votes`, and return the index of the maximum. `flags` is zero before and after."""
    for cell in range(len(votes)):
        votes[cell] = 0
    for code in codes:
        key, flag = code >> 8, 1 << ((code & 255) >> 3)
        if code < 0 or flags[key] & flag:
            continue
        flags[key] |= flag
        for index in range(offsets[key], offsets[key + 1]):
            entry = entries[uint32(index)]
            votes[uint32(((entry & ~255) | ((entry - code) & 255)) >> 4)] += 1
    for code in codes:
        flags[code >> 8] = 0
    best = int32(0)  # The votes are in the high bits and the cell in the low bits.
    for cell in range(len(votes)):
        best = max(best, int32((int32(votes[cell]) << 14) + int32(cell)))
    return int(best) & (2**14 - 1)


@compile_kernel
def _vote_for_references(
    points: Array,
    references: tuple[Array, Array, Array, Array],
    offsets: Array,
    entries: Array,
    buffers: tuple[Array, ...],
    peaks: Array,
) -> None:
    """Fill `peaks` `[R]` with each reference point's best accumulator cell."""
    rows, starts, stops, rotations = references
    indices, neighbors, codes, votes, flags = buffers
    for i in range(len(peaks)):
        count = _gather_neighbors(points, rows[i], starts[i], stops[i], indices, neighbors)
        _describe_pairs(neighbors, count, rotations[i], codes)
        peaks[i] = _find_peak(codes[:count], offsets, entries, votes, flags)


def _flatten_rotations(rotations: Array) -> Array:
    return np.ascontiguousarray(rotations.reshape(-1, 9), float32)


def _stack_rows(positions: Array, normals: Array) -> Array:
    return np.ascontiguousarray(np.vstack([positions.T, normals.T]), float32)


def build_pair_table(model: SurfaceModel) -> PairTable:
    """Describe the pairs of a uniform sample of `model`'s surfels."""
    step = STEP_FACTOR * model.radius
    count = int(np.clip(len(model.surfels) * (model.spacing / step) ** 2, 100, MAX_MODEL_POINTS))
    surfels = model.surfels[np.argsort(model.surfels[:count, 0])].astype(np.float64)
    positions, rotations = surfels[:, :3] / step, build_view_rotations(surfels[:, 3:])
    points = _stack_rows(positions, surfels[:, 3:])
    indices, neighbors = np.zeros(len(surfels), uint32), np.zeros_like(points)
    codes = np.full((len(surfels), len(surfels)), -1, int32)
    for index, rotation in enumerate(_flatten_rotations(rotations)):
        neighbor_count = _gather_neighbors(points, index, 0, len(surfels), indices, neighbors)
        _describe_pairs(neighbors, neighbor_count, rotation, codes[index])
    keys, azimuths = np.divmod(codes[codes >= 0], AZIMUTH_COUNT)
    entries = np.nonzero(codes >= 0)[0] * AZIMUTH_COUNT + azimuths
    offsets = np.r_[0, np.bincount(keys, minlength=KEY_COUNT).cumsum()].astype(int32)
    order = np.argsort(keys.astype(np.uint16), kind="stable")
    return PairTable(step, positions, rotations, offsets, entries[order].astype(int32))


def _sample_voxels(points: Array, step: float) -> Array:
    """Return the index of one point per voxel, in order of increasing x."""
    x, y, z = np.floor(points.T / step).astype(np.int64)
    indices = np.unique((x << 42) + (y << 21) + z, return_index=True)[1]
    return indices[np.argsort(points[indices, 0])]


def vote_for_poses(
    table: PairTable, points: Array, normals: Array, reference_fraction: float
) -> tuple[Array, Array]:
    """Propose one pose for each of a random sample of reference points.

    Args:
        table: The model's pairs.
        points: The scene, shape `[N, 3]`.
        normals: Its outward unit normals, shape `[N, 3]`.
        reference_fraction: The fraction of the occupied voxels that give a reference point.

    Returns:
        Transforms from the scene into the centered model, shape `[H, 4, 4]`, and their
        reference points' indices into `points`, shape `[H]`.
    """
    indices = _sample_voxels(points, table.step)
    positions, normals = points.take(indices, 0) / table.step, normals.take(indices, 0)
    references = np.flatnonzero(np.random.default_rng(0).random(len(indices)) < reference_fraction)
    scene_rotations = build_view_rotations(normals[references])
    scene, peaks = _stack_rows(positions, normals), np.zeros(len(references), np.int64)
    bounds = scene[0, references] + np.array([[-MAX_DISTANCE], [MAX_DISTANCE]], float32)
    inputs = references, *scene[0].searchsorted(bounds), _flatten_rotations(scene_rotations)
    buffers = (
        np.zeros(len(indices), uint32),
        np.zeros_like(scene),
        np.zeros(len(indices), int32),
        np.zeros(len(table.positions) * ROTATION_BIN_COUNT, np.uint16),
        np.zeros(KEY_COUNT, uint32),
    )
    _vote_for_references(scene, inputs, table.offsets, table.entries, buffers, peaks)

    model_indices, bins = np.divmod(peaks, ROTATION_BIN_COUNT)
    rotations = table.rotations[model_indices].swapaxes(1, 2) @ BIN_ROTATIONS[bins]
    rotations = rotations @ scene_rotations
    origins = np.einsum("hij,hj->hi", rotations, positions[references])
    translations = (table.positions[model_indices] - origins) * table.step
    return build_poses(rotations, translations), indices[references]

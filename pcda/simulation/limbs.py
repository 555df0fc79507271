"""Random articulation of shapes that have part labels but no skeleton."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcda import ops
from pcda.clouds import Clouds
from pcda.geometry.rotations import axis_angle_to_matrix
from pcda.ops.portable import flatten_graph

MAX_NODES = 256
NEIGHBOR_COUNT = 6
MAX_HOPS = 12
EXTREMITY_COUNT = 8  # the first points in farthest point sampling order are extremities
MIN_LIMB_LENGTH, MAX_LIMB_LENGTH = 0.1, 1.0
BLEND_WIDTH = 0.03  # the geodesic distance over which a joint's rotation is blended


def compute_geodesic_distances(nodes: Tensor, starts: Tensor) -> Tensor:
    """Compute shortest paths of at most `MAX_HOPS` edges in a kNN graph.

    Args:
        nodes: Coordinates, shape `[B, N, 3]`.
        starts: The indices of the source nodes, shape `[B, S]`.

    Returns:
        Path lengths, which are infinite for unreachable nodes, shape `[B, N, S]`.
    """
    node_count = nodes.shape[1]
    graph = ops.knn(nodes, nodes, min(NEIGHBOR_COUNT + 1, node_count))
    edge_lengths = (
        (ops.gather(nodes, graph) - nodes[:, :, None]).norm(dim=3).flatten(0, 1).T[..., None]
    )
    neighbor_indices = flatten_graph(graph).T.flatten()
    distances = torch.where(torch.arange(node_count)[:, None] == starts[:, None], 0, math.inf)
    distances = distances.flatten(0, 1)
    for _ in range(MAX_HOPS):
        distances = (
            distances.index_select(0, neighbor_indices).view(*edge_lengths.shape[:2], -1)
            + edge_lengths
        ).amin(0)
    return distances.view(len(nodes), node_count, -1)


def _sample_limb_lengths(distances: Tensor, parts: Tensor) -> Tensor:
    """Return the distance `[B, 1, S]` from each start to the boundary of a random other part."""
    part_indices = (parts - parts.min())[..., None].expand_as(distances)
    part_distances = torch.full(
        (len(parts), int(part_indices.max()) + 1, distances.shape[2]), math.inf
    )
    part_distances.scatter_reduce_(1, part_indices, distances, "amin")
    random_keys = torch.rand_like(part_distances) * (
        (part_distances > MIN_LIMB_LENGTH) & (part_distances < MAX_LIMB_LENGTH)
    )
    return part_distances.gather(1, random_keys.argmax(1, keepdim=True)).clamp(
        MIN_LIMB_LENGTH, MAX_LIMB_LENGTH
    )


def bend_limbs(clouds: Clouds, max_angles: Tensor, joint_count: int) -> dict[str, Tensor]:
    """Rotate random limbs about their joints, from the shortest limb to the longest.

    A limb extends along the surface from an extremity to a part boundary, whose centroid is the
    joint. The angle is reduced if the boundary is nearly as wide as the limb is long, because such
    a region is a corner of the body.

    Args:
        clouds: A batch in farthest point sampling order, with part `labels` `[B, N]`.
        max_angles: The maximum rotation of a joint in radians, shape `[B, 1]`.
        joint_count: The number of joints in each cloud.

    Returns:
        New `points` and, if the batch has them, `normals`, each of shape `[B, N, 3]`.
    """
    points, parts = clouds["points"], clouds["labels"]
    nodes = points[:, :MAX_NODES].contiguous()
    node_count = nodes.shape[1]
    distances = compute_geodesic_distances(
        nodes, torch.randint(min(EXTREMITY_COUNT, node_count), (len(points), joint_count))
    )
    lengths, order = _sample_limb_lengths(distances, parts[:, :node_count]).sort()
    signed_distances = (
        (lengths - distances.gather(2, order.expand_as(distances))) / BLEND_WIDTH
    ).mT
    boundaries = (-signed_distances.square().clamp_max(50) / 2).exp()  # [B, joints, nodes]
    boundary_mass = boundaries.sum(2, keepdim=True)
    boundaries = boundaries / boundary_mass
    widths = (
        (boundaries @ nodes.square() - (boundaries @ nodes).square()).sum(2).clamp_min(0).sqrt()
    )
    slenderness = (2 - 4 * widths / lengths[:, 0]).clamp(0, 1) * (boundary_mass[..., 0] > 0.3)
    angles = torch.rand_like(slenderness).sqrt() * max_angles * slenderness
    rotations = axis_angle_to_matrix(torch.randn(len(points), joint_count, 3), angles[..., None])
    nearest_nodes = ops.knn(points, nodes, 1).mT.expand(-1, joint_count, -1)
    weights = (signed_distances / 2 + 0.5).clamp(0, 1).gather(2, nearest_nodes)
    coordinates = points.mT.contiguous()  # [B, 3, N] is faster than [B, N, 3]
    for index in range(joint_count):
        joint = coordinates[..., :node_count] @ boundaries[:, index, :, None]
        rotated = torch.baddbmm(joint, rotations[:, index].mT, coordinates - joint)
        coordinates = coordinates.lerp(rotated, weights[:, index, None])
    if "normals" not in clouds:
        return {"points": coordinates.mT.contiguous()}
    normals = clouds["normals"]
    for index in range(joint_count):
        normals = normals.lerp(normals @ rotations[:, index], weights[:, index, :, None])
    return {"points": coordinates.mT.contiguous(), "normals": functional.normalize(normals, dim=2)}

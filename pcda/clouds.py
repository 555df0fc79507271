"""The batch type that passes from the cache through the transforms to the encoder."""

from collections.abc import Callable, Sequence
from typing import Literal, NotRequired, TypedDict, cast

import torch
from torch import Tensor

from pcda import ops
from pcda.errors import require

UNLABELLED = -1
OOD_LABEL = -2  # the label of an out-of-distribution (OOD) object
OOD_CLASS_NAME = "unknown"  # the class name, and the directory name, for OOD_LABEL


class Clouds(TypedDict):
    """A batch of B clouds of N points. It is a dict, as mmcv's transforms require.

    Each key is per point or per cloud; `declare_entry` adds custom keys. Points are in farthest
    point sampling order, so every prefix covers the cloud uniformly.

    Attributes:
        points: Coordinates, shape `[B, N, 3]`.
        channels: Per-point values that no transform changes, shape `[B, N, C]`.
        normals: Unit normals that rotate with the points, shape `[B, N, 3]`.
        intrinsic: Intrinsic descriptors, valid for complete shapes only, shape `[B, N, I]`.
        size: Meters per unit of `points`, shape `[B]`, if the files' unit is known.
        labels: Class indices `[B]`, or part indices `[B, N]` for segmentation.
        counts: The number of points before a short cloud is padded by repetition, shape `[B]`.
        rotation: A rotation matrix for each cloud, such as its canonical rotation, shape
            `[B, 3, 3]`. Transforms do not update it.
        kept: Within a simulator, the mask of points that have not been removed, shape `[B, N]`.
        azimuth: Within a simulator, the sensor's azimuth in radians, shape `[B]`.
        elevation: Within a simulator, the sensor's elevation in radians, shape `[B]`.
    """

    points: Tensor
    channels: NotRequired[Tensor]
    normals: NotRequired[Tensor]
    intrinsic: NotRequired[Tensor]
    size: NotRequired[Tensor]
    labels: NotRequired[Tensor]
    counts: NotRequired[Tensor]
    rotation: NotRequired[Tensor]
    kept: NotRequired[Tensor]
    azimuth: NotRequired[Tensor]
    elevation: NotRequired[Tensor]


EntryScope = Literal["point", "cloud"]

# `labels` is absent because its scope depends on the task.
_ENTRY_SCOPES: dict[str, EntryScope] = {
    "points": "point",
    "channels": "point",
    "normals": "point",
    "intrinsic": "point",
    "kept": "point",
    "size": "cloud",
    "counts": "cloud",
    "rotation": "cloud",
    "azimuth": "cloud",
    "elevation": "cloud",
}


def declare_entry(key: str, scope: EntryScope) -> None:
    """Declare a custom key of `Clouds`. Call it on import, so that loader workers inherit it.

    Args:
        key: The key of the entry.
        scope: "point" for a tensor `[B, N, ...]` that is indexed with the points, or "cloud" for a
            tensor `[B, ...]` that point selection leaves unchanged.

    Raises:
        PcdaError: If `key` is already declared with another scope.
    """
    require(scope in ("point", "cloud"), f"scope must be 'point' or 'cloud', not {scope!r}.")
    require(key != "labels", "The key 'labels' cannot be declared: its scope depends on the task.")
    declared = _ENTRY_SCOPES.setdefault(key, scope)
    require(declared == scope, f"The key {key!r} already has scope {declared!r}, not {scope!r}.")


def has_part_labels(clouds: Clouds) -> bool:
    """Return whether `clouds` has segmentation labels, shape `[B, N]`."""
    return "labels" in clouds and clouds["labels"].ndim > 1


def is_per_point(clouds: Clouds, key: str) -> bool:
    """Return whether an entry has one value for each point.

    Args:
        clouds: A batch of B clouds of N points.
        key: A key of `clouds`. An undeclared key is per cloud if its shape is `[B]`, and per point
            if its shape is `[B, N, ...]`.

    Raises:
        PcdaError: If `key` is undeclared and has any other shape.
    """
    if key in _ENTRY_SCOPES:
        return _ENTRY_SCOPES[key] == "point"
    if key == "labels":
        return has_part_labels(clouds)
    shape, point_count = _get_entries(clouds)[key].shape, clouds["points"].shape[1]
    if len(shape) <= 1:
        return False
    require(
        shape[1] == point_count,
        f"The undeclared batch entry {key!r} has shape {list(shape)}, but the clouds have "
        f"{point_count} points. If it is per cloud, call "
        f"pcda.clouds.declare_entry({key!r}, 'cloud').",
    )
    return True


def _get_entries(clouds: Clouds) -> dict[str, Tensor]:
    return cast(dict[str, Tensor], clouds)


def map_entries(function: Callable[[Tensor], Tensor], clouds: Clouds) -> Clouds:
    """Return a batch with `function` applied to every entry of `clouds`."""
    return cast(Clouds, {key: function(value) for key, value in _get_entries(clouds).items()})


def _map_point_entries(function: Callable[[Tensor], Tensor], clouds: Clouds) -> Clouds:
    entries = {
        key: function(value) if is_per_point(clouds, key) else value
        for key, value in _get_entries(clouds).items()
    }
    return cast(Clouds, entries)


def with_points(clouds: Clouds, points: Tensor) -> Clouds:
    """Replace the coordinates of a batch.

    After a rotation or scaling, use `pcda.transforms.geometry.moved`, which also updates normals.

    Args:
        clouds: The batch, which is not modified.
        points: The new coordinates, shape `[B, N, 3]`.

    Returns:
        A batch that shares all other entries with `clouds`.
    """
    return {**clouds, "points": points}


def take_clouds(clouds: Clouds, indices: Tensor | slice | int) -> Clouds:
    """Return the clouds that `indices` selects along the batch dimension."""
    return map_entries(lambda value: value[indices], clouds)


def take_points(clouds: Clouds, index: Tensor) -> Clouds:
    """Gather points, with their per-point entries.

    Args:
        clouds: A batch of B clouds.
        index: Point indices, shape `[B, M]`.

    Returns:
        A batch of B clouds of M points.
    """
    return _map_point_entries(lambda value: ops.gather(value, index), clouds)


def take_first_points(clouds: Clouds, count: int) -> Clouds:
    """Return the first `count` points of each cloud, with their per-point entries."""
    return _map_point_entries(lambda value: value[:, :count], clouds)


def keep_points(clouds: Clouds, kept: Tensor) -> Clouds:
    """Select points by a mask, and pad each cloud to its previous length by repetition.

    Args:
        clouds: A batch of B clouds of N points.
        kept: The mask of points to keep, shape `[B, N]`.

    Returns:
        A batch of B clouds of N points, in which the selected points keep their order.
    """
    kept_first = (~kept).byte().argsort(dim=1, stable=True)
    counts = kept.sum(1, keepdim=True).clamp_min(1)
    cyclic_indices = torch.arange(kept.shape[1], device=kept.device) % counts
    return take_points(clouds, kept_first.gather(1, cyclic_indices))


def join_points(first: Clouds, second: Clouds) -> Clouds:
    """Concatenate two batches along the point dimension.

    Args:
        first: B clouds of N points.
        second: B clouds of M points, with the same per-point keys.

    Returns:
        B clouds of N + M points, with the per-cloud entries of `first`.
    """
    entries = dict(_get_entries(first))
    for key, value in entries.items():
        if is_per_point(first, key):
            entries[key] = torch.cat([value, _get_entries(second)[key]], 1)
    return cast(Clouds, entries)


def concat_clouds(batches: Sequence[Clouds]) -> Clouds:
    """Concatenate `batches`, which have equal keys and point counts, along the batch dimension."""
    entries = [_get_entries(batch) for batch in batches]
    return cast(Clouds, {key: torch.cat([batch[key] for batch in entries]) for key in entries[0]})


def copy_to_device(value: Tensor, device: torch.device) -> Tensor:
    """Copy `value` to `device`. A copy from the CPU to CUDA does not block the host."""
    if value.is_cpu and device.type == "cuda":
        return value.contiguous().pin_memory().to(device, non_blocking=True)
    return value.to(device)


def to_device(clouds: Clouds, device: torch.device) -> Clouds:
    """Copy every entry of `clouds` to `device`, as `copy_to_device` does."""
    return map_entries(lambda value: copy_to_device(value, device), clouds)

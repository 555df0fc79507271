"""Checkpoint files, which are written atomically and loaded without running code."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcda.checkpoint.migration import add_implicit_components, upgrade_config
from pcda.errors import PcdaError, format_truncated_list, require
from pcda.utils.atomic import write_atomic

FORMAT_VERSION = 2
ORDER_SENSITIVE_KEYS = ("phases", "objectives", "augment", "steps")
Checkpoint = dict[str, Any]


def to_serializable(value: Any) -> Any:
    """Return a deep copy of `value` that `torch.load` accepts with `weights_only=True`.

    Tensors are moved to the CPU, and objects of unsupported types are converted to strings.
    """
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, Mapping):
        return {key: to_serializable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [to_serializable(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, type):  # A config may specify a component by its class.
        return value.__name__
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def strip_absolute_paths(value: Any) -> Any:
    """Return a copy of nested `value` with every absolute path reduced to its last component.

    This keeps user names and directory layouts out of checkpoints.
    """
    if isinstance(value, Mapping):
        return {key: strip_absolute_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(strip_absolute_paths, value))
    if isinstance(value, str) and (path := PureWindowsPath(value)).root:  # It parses POSIX too.
        return path.name
    return value


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` and the format version to `path` atomically."""
    buffer = io.BytesIO()  # `torch.save` reports a failed file write without the OS error.
    torch.save({**checkpoint, "format_version": FORMAT_VERSION}, buffer)
    write_atomic(path, buffer.getvalue())


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read and validate a checkpoint of any release.

    Args:
        path: The checkpoint file.

    Returns:
        The checkpoint, with its tensors on the CPU and its config migrated to this release.

    Raises:
        PcdaError: If the file is missing, corrupt, too new, or contains pickled objects.
    """
    require(Path(path).is_file(), f"There is no checkpoint file at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:  # `torch.load` does not verify checksums.
            require(archive.testzip() is None, f"{path} is corrupt: a CRC checksum does not match.")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise PcdaError(
            f"{path} contains pickled Python objects, which could run code, so it was not loaded. "
            "A pcda checkpoint contains only tensors and built-in types."
        ) from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise PcdaError(f"{path} is corrupt, or is not a checkpoint ({error}).") from error
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    require(
        isinstance(version, int) and {"meta", "state_dict"} <= set(checkpoint),
        f"{path} is not a pcda checkpoint: format_version, meta or state_dict is missing.",
    )
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"{path} has format version {version}, but this release reads versions 1 to "
        f"{FORMAT_VERSION}. Upgrade pcda.",
    )
    meta = checkpoint["meta"]
    require(
        isinstance(meta, dict) and isinstance(meta.get("config"), dict) and "classes" in meta,
        f"{path} is not a pcda checkpoint: meta.config or meta.classes is missing or invalid.",
    )
    if version == 1:
        meta["config"] = upgrade_config(meta["config"])
    add_implicit_components(meta["config"])
    return checkpoint


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], origin: str | Path) -> None:
    """Load a state dict strictly.

    Args:
        model: The module to load into.
        weights: The state dict.
        origin: The checkpoint's path, for the error message.

    Raises:
        PcdaError: If a key is missing or unexpected, or a shape differs. Nothing is loaded then.
    """
    expected = model.state_dict()
    errors = [f"{key} is missing" for key in expected if key not in weights]
    errors += [f"{key} is not in the model" for key in weights if key not in expected]
    errors += [
        f"the shape of {key} is {list(weights[key].shape)}, but {list(value.shape)} in the model"
        for key, value in expected.items()
        if key in weights and weights[key].shape != value.shape
    ]
    require(not errors, f"{origin} does not match the model:{format_truncated_list(errors, 5)}")
    model.load_state_dict(weights)


def select_network_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `weights` without the auxiliary heads of the objectives, which only training uses."""
    return {key: value for key, value in weights.items() if not key.startswith("objectives.")}


def diff_configs(saved: Any, current: Any, key_prefix: str = "") -> list[str]:
    """Compare two configs recursively.

    Args:
        saved: The checkpoint's config, or a value in it.
        current: The current config, or the corresponding value.
        key_prefix: The dotted key of these values.

    Returns:
        One message for each option that differs.
    """
    if isinstance(saved, Mapping) and isinstance(current, Mapping):
        is_reordered = saved.keys() == current.keys() and list(saved) != list(current)
        if is_reordered and key_prefix.endswith(ORDER_SENSITIVE_KEYS):
            return [f"{key_prefix} has another order in the checkpoint: {', '.join(saved)}"]
        messages = []
        for key in {**saved, **current}:
            dotted_key = f"{key_prefix}.{key}".lstrip(".")
            messages += diff_configs(saved.get(key), current.get(key), dotted_key)
        return messages
    if isinstance(saved, list | tuple) and isinstance(current, list | tuple):
        saved, current = list(saved), list(current)
    if saved == current:
        return []
    return [f"{key_prefix} is {saved!r} in the checkpoint, but {current!r} in the config"]

"""Initialization of a model from the checkpoint of any method (warm start)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pcda.checkpoint.serialization import Checkpoint
from pcda.errors import require
from pcda.io.class_names import normalize_class_name
from pcda.models import AdaptationModel
from pcda.models.layers import LinearBNAct
from pcda.models.network import build_head

StateDict = Mapping[str, Tensor]


def _select_submodule_state(module_path: str, state: StateDict) -> dict[str, Tensor]:
    prefix = f"{module_path}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def _group_keys_by_layer(module: nn.Module) -> list[list[str]]:
    """Group the `state_dict` keys by layer. A `LinearBNAct` counts as one layer."""
    layers: dict[str, list[str]] = {}
    blocks = {name for name, child in module.named_modules() if isinstance(child, LinearBNAct)}
    for key in module.state_dict():
        module_path = key.rpartition(".")[0]
        parent_path = module_path.rpartition(".")[0]
        layers.setdefault(parent_path if parent_path in blocks else module_path, []).append(key)
    return list(layers.values())


def _load_matching_layers(module: nn.Module, saved: StateDict) -> tuple[int, int]:
    """Load each layer whose tensors all match in shape. Return the loaded and total counts.

    The total includes the saved layers that `module` lacks.
    """
    current, layers = module.state_dict(), _group_keys_by_layer(module)
    matching = [
        keys
        for keys in layers
        if all(key in saved and saved[key].shape == current[key].shape for key in keys)
    ]
    module.load_state_dict(current | {key: saved[key] for keys in matching for key in keys})
    return len(matching), len(layers) + len(_list_dropped_layers(module, saved))


def _list_dropped_layers(module: nn.Module, saved: StateDict) -> list[str]:
    """Return the paths of the saved layers that `module` lacks."""
    current_paths = {key.rpartition(".")[0] for key in module.state_dict()}
    return sorted({key.rpartition(".")[0] for key in saved} - current_paths)


def _match_classes(classes: Sequence[str], saved_classes: Sequence[str]) -> dict[int, int]:
    """Map class indices to saved ones. An identical name is preferred to another spelling."""
    index_by_key = {normalize_class_name(name): index for index, name in enumerate(saved_classes)}
    saved_indices = {}
    for index, name in enumerate(classes):
        if name in saved_classes:
            saved_indices[index] = saved_classes.index(name)
        elif normalize_class_name(name) in index_by_key:
            saved_indices[index] = index_by_key[normalize_class_name(name)]
    return saved_indices


def _find_class_axes(model: AdaptationModel) -> dict[str, int]:
    """Find the class axis of the head's tensors, by comparison with a head with one more class."""
    with torch.random.fork_rng(devices=[]):
        wider = build_head(model.head_config, model.encoder, model.num_classes + 1).state_dict()
    return {
        key: axis
        for key, value in model.heads[0].state_dict().items()
        for axis in range(value.ndim)
        if value.shape[axis] != wider[key].shape[axis]
    }


def _remap_classes(
    current: StateDict,
    saved: StateDict,
    class_axes: Mapping[str, int],
    saved_indices: Mapping[int, int],
) -> StateDict:
    """Reorder `saved` along its class axes. `saved_indices` maps current class indices to saved."""
    remapped = dict(saved)
    for key, axis in class_axes.items():
        if (saved_tensor := remapped.pop(key, None)) is None:
            continue
        rows = current[key].cpu().movedim(axis, 0).clone()
        saved_rows = saved_tensor.movedim(axis, 0)
        if rows.shape[1:] == saved_rows.shape[1:]:
            rows[list(saved_indices)] = saved_rows[list(saved_indices.values())]
            remapped[key] = rows.movedim(0, axis)
    return remapped


def _load_heads(model: AdaptationModel, classes: Sequence[str], saved: Checkpoint) -> list[str]:
    """Load the heads, and return log lines. Saved heads are reused if the model has more."""
    saved_classes = saved["meta"]["classes"]
    saved_head_count = saved["meta"]["config"]["model"].get("classifiers", 1)
    saved_indices = _match_classes(classes, saved_classes)
    class_axes = _find_class_axes(model)
    for index, head in enumerate(model.heads):
        state = _select_submodule_state(f"heads.{index % saved_head_count}", saved["state_dict"])
        remapped = _remap_classes(head.state_dict(), state, class_axes, saved_indices)
        loaded_count, layer_count = _load_matching_layers(head, remapped)
    lines = [f"classifier: {loaded_count} of {layer_count} layers"]
    classes_by_status = {
        "matched by name": [classes[index] for index in saved_indices],
        "new": [name for index, name in enumerate(classes) if index not in saved_indices],
        "dropped": [
            name for index, name in enumerate(saved_classes) if index not in saved_indices.values()
        ],
    }
    for status, names in classes_by_status.items():
        if names:
            lines.append(f"classes {status}: {', '.join(names)}")
    return lines


def _get_type_name(config: Any) -> str | None:
    """Return a component config's `type` without its registry scope."""
    return str(config["type"]).rpartition(".")[2] if config else None


def apply_warm_start(
    model: AdaptationModel,
    config: Mapping[str, Any],
    classes: Sequence[str],
    saved: Checkpoint,
    checkpoint_path: str | Path,
) -> list[str]:
    """Load every layer of a checkpoint that matches the model. Classes are matched by name.

    Args:
        model: The model to initialize in place.
        config: The config's `model` section, from which `model` was built.
        classes: The model's class names.
        saved: The checkpoint's contents.
        checkpoint_path: The checkpoint's path, for error messages.

    Returns:
        Log lines that state how many layers of each component were loaded.

    Raises:
        PcdaError: If the encoder types differ, or no encoder layer matches.
    """
    saved_config, weights = saved["meta"]["config"]["model"], saved["state_dict"]
    encoder_type = _get_type_name(config["encoder"])
    saved_encoder_type = _get_type_name(saved_config["encoder"])
    require(
        encoder_type == saved_encoder_type,
        f"{checkpoint_path} holds a {saved_encoder_type} encoder, which cannot initialize "
        f"model.encoder.type={encoder_type}.",
    )
    state = _select_submodule_state("encoder", weights)
    loaded_count, layer_count = _load_matching_layers(model.encoder, state)
    require(
        loaded_count,
        f"No layer of the encoder in {checkpoint_path} matches the shapes of model.encoder. "
        f"Use a config with the checkpoint's encoder: {saved_config['encoder']}.",
    )
    lines = [f"encoder: {loaded_count} of {layer_count} layers"]
    if dropped_layers := _list_dropped_layers(model.encoder, state):
        lines.append(f"encoder layers dropped: {', '.join(dropped_layers)}")
    saved_head_type = _get_type_name(saved_config["head"])
    if _get_type_name(config["head"]) == saved_head_type:
        lines += _load_heads(model, classes, saved)
    else:
        lines.append(f"classifier: not loaded, because the checkpoint has a {saved_head_type}")
    # Objectives may have per-class state.
    saved_keys = [normalize_class_name(name) for name in saved["meta"]["classes"]]
    same_classes = [normalize_class_name(name) for name in classes] == saved_keys
    for name, objective in model.objectives.items():
        saved_type = _get_type_name(saved_config["objectives"].get(name))
        state = {}
        if same_classes and _get_type_name(config["objectives"][name]) == saved_type:
            state = _select_submodule_state(f"objectives.{name}", weights)
        loaded_count, layer_count = _load_matching_layers(objective, state)
        if layer_count:
            lines.append(f"objective {name}: {loaded_count} of {layer_count} layers")
    return lines

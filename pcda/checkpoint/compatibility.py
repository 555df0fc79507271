"""The one table of how each setting of a config must relate to that of a checkpoint."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from pcda.checkpoint.serialization import diff_configs, strip_absolute_paths
from pcda.registry import DEGRADATIONS, resolve_type

MISSING: Any = object()
Operation = Literal["resume", "evaluate", "warm_start", "source_free"]
Policy = Literal["match", "inherit", "ignore"]


class Rule(NamedTuple):
    """The policy of one setting for each operation on a checkpoint.

    With "match", the config's value must equal the checkpoint's. With "inherit", the checkpoint's
    value is used. With "ignore", the config's value is used.

    Attributes:
        resume: The policy for `pcda train --resume`.
        evaluate: The policy for the commands that take a config and a trained model.
        warm_start: The policy for `pcda train --from` without a config.
        source_free: The policy for source-free adaptation, where the config's values take
            precedence over inherited ones.
        default: The value of the setting where a config omits it.
    """

    resume: Policy = "match"
    evaluate: Policy = "ignore"
    warm_start: Policy = "ignore"
    source_free: Policy = "ignore"
    default: Any = MISSING


# A setting that is not listed follows its closest listed parent on resume, and otherwise `Rule()`.
RULES = {
    "model.type": Rule(evaluate="match", source_free="inherit"),
    "model.encoder": Rule(evaluate="match", warm_start="inherit", source_free="inherit"),
    "model.head": Rule(evaluate="match", warm_start="inherit", source_free="inherit"),
    "model.classifiers": Rule(evaluate="match", source_free="inherit"),
    "model.turns": Rule(warm_start="inherit", source_free="inherit"),
    "model.trust": Rule(
        evaluate="match", warm_start="inherit", source_free="inherit", default=None
    ),
    "model.reject": Rule(source_free="inherit"),
    "metric": Rule(source_free="inherit"),
    "train_dataloader.augment": Rule(source_free="inherit"),
    # On resume, datasets are compared by content, so that their directories may move.
    "data": Rule(resume="ignore"),
    "data.channels": Rule(
        evaluate="inherit", warm_start="inherit", source_free="inherit", default=[]
    ),
    "data.num_points": Rule(evaluate="match", warm_start="inherit", source_free="inherit"),
    "data.preparation": Rule(evaluate="inherit", source_free="inherit"),
    "data.domains": Rule(resume="ignore", source_free="inherit"),
    "data.folder": Rule(resume="ignore", source_free="inherit"),
    "data.stored_points": Rule(resume="ignore", source_free="inherit"),
    "data.target_folder": Rule(resume="ignore", source_free="inherit"),
    "data.source_up": Rule(resume="ignore", evaluate="inherit"),
    "data.source_columns": Rule(resume="ignore", evaluate="inherit"),
    "data.source_unit": Rule(resume="ignore", evaluate="inherit"),
    "data.validation": Rule(resume="ignore", evaluate="inherit"),
    "data.validate_every": Rule(resume="ignore", evaluate="inherit"),
    "train_dataloader.workers": Rule(resume="ignore"),
    "train_cfg.cuda_graphs": Rule(resume="ignore"),
    "backend": Rule(resume="ignore"),
    "compile": Rule(resume="ignore"),
    "default_scope": Rule(resume="ignore"),
    "load_from": Rule(resume="ignore"),
    "log_processor": Rule(resume="ignore"),
    "overwrite": Rule(resume="ignore"),
    "report": Rule(resume="ignore"),
    "resume": Rule(resume="ignore"),
    "visualizer": Rule(resume="ignore"),
    "work_dir": Rule(resume="ignore"),
}


def get_option(config: Any, key: str, default: Any = MISSING) -> Any:
    """Return the value at the dotted `key` of a nested `config`, or `default` if it is absent."""
    node = config
    for name in key.split("."):
        if not hasattr(node, "keys") or name not in node:
            return default
        node = node[name]
    return node


def list_keys(operation: Operation, policy: Policy) -> list[str]:
    """Return the dotted keys in `RULES` that have the given `policy` for `operation`."""
    return [key for key, rule in RULES.items() if getattr(rule, operation) == policy]


def get_inherited_options(saved_config: Mapping[str, Any], operation: Operation) -> dict[str, Any]:
    """Return the settings that `operation` takes from a checkpoint's config, by dotted key."""
    options = {
        key: get_option(saved_config, key, RULES[key].default)
        for key in list_keys(operation, "inherit")
    }
    return {key: deepcopy(value) for key, value in options.items() if value is not MISSING}


def find_resume_conflicts(saved_config: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """Return one message for each setting of `config` that prevents resuming a checkpoint.

    Args:
        saved_config: The checkpoint's config.
        config: The config of the current run, as returned by `to_serializable`.
    """
    return diff_configs(_select_resume_settings(saved_config), _select_resume_settings(config))


def find_evaluation_conflicts(
    saved_config: Mapping[str, Any], config: Mapping[str, Any], with_objectives: bool = False
) -> list[str]:
    """Return one message for each setting of `config` that would change the model's output.

    Some of these settings, such as the neighbor count `k`, cannot be inferred from the weights.

    Args:
        saved_config: The checkpoint's config.
        config: The config of the current command, as returned by `to_serializable`.
        with_objectives: Whether the objectives are loaded too, and must therefore match.
    """
    keys = list_keys("evaluate", "match") + (["model.objectives"] if with_objectives else [])
    return diff_configs(_select_settings(saved_config, keys), _select_settings(config, keys))


def _select_settings(config: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return the values of `keys`, with defaults and without absolute paths."""
    settings = {key: get_option(config, key, RULES.get(key, Rule()).default) for key in keys}
    return strip_absolute_paths(
        {key: value for key, value in settings.items() if value is not MISSING}
    )


def _select_resume_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    settings = strip_absolute_paths(config)  # It returns a copy.
    ignored_keys = list_keys("resume", "ignore")
    for key in ignored_keys:
        parent_key, _, name = key.rpartition(".")
        parent = get_option(settings, parent_key, {}) if parent_key else settings
        parent.pop(name, None)
    _disable_skipped_corruptions(get_option(settings, "train_dataloader.degrade", None))
    exceptions = [
        key for key in list_keys("resume", "match") if key.partition(".")[0] in ignored_keys
    ]
    return settings | _select_settings(config, exceptions)


def _disable_skipped_corruptions(simulator: Any) -> None:
    """Set to None the steps that `any_pose` skips, as release 0.2.0 did in the saved config."""
    if simulator and simulator.get("any_pose"):
        for name, step in simulator.get("steps", {}).items():
            if step and getattr(resolve_type(DEGRADATIONS, step), "needs_up_axis", False):
                simulator["steps"][name] = None

"""Dotted overrides of config options, such as `model.encoder.k=10`."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mmengine import Config, DictAction

from pcda.checkpoint.compatibility import get_option
from pcda.errors import PcdaError, format_suggestion, require, wrap_errors

DELETE_KEY = "_delete_"
ENCODER_KEY = "model.encoder"
STEM_OPTIONS = ("frame",)  # These options of the encoder's dict apply to every encoder type.


def parse_value(text: str) -> Any:
    """Parse the value of a command-line override.

    Args:
        text: A Python literal, MMEngine's unquoted form (`[a,b]`, `true`), or any other string.

    Returns:
        The parsed value. Any other string is returned unchanged, including its whitespace.
    """
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    if text.lower() in ("true", "false") or text.startswith(("[", "(")):
        with wrap_errors(f"Cannot parse the value {text!r}"):
            return DictAction._parse_iterable(text)
    return text


def apply_overrides(cfg: Config, options: Mapping[str, Any]) -> None:
    """Apply dotted overrides in order and in place.

    `KEY._delete_=True` discards the content of the dict `KEY`, as in a config file. A different
    `model.encoder.type` discards the previous type's options. Neither discards the dotted
    overrides of that dict's options, even if they come earlier.

    Args:
        cfg: The config to modify.
        options: The values, by dotted key.
    """
    applied: dict[str, Any] = {}
    for key, value in options.items():
        parent_key, _, leaf_key = key.rpartition(".")
        if parent_key and leaf_key == DELETE_KEY:
            require(value in (True, False), f"{key} must be True or False, not {value!r}.")
            if value:
                _reset_section(cfg, parent_key, {}, applied)
            continue
        if key == f"{ENCODER_KEY}.type" and not _has_encoder_type(cfg, value):
            previous = get_option(cfg, ENCODER_KEY, None) or {}
            stem_options = {name: previous[name] for name in STEM_OPTIONS if name in previous}
            _reset_section(cfg, ENCODER_KEY, {"type": value, **stem_options}, applied)
        applied = {name: item for name, item in applied.items() if not name.startswith(f"{key}.")}
        applied[key] = _remove_delete_keys(value)
        set_option(cfg, key, applied[key])


def _has_encoder_type(cfg: Config, encoder_type: Any) -> bool:
    """Compare the types by name, because a type may be a class or have a scope."""
    current_name, new_name = (
        str(getattr(value, "__name__", value)).removeprefix("pcda.")
        for value in (get_option(cfg, f"{ENCODER_KEY}.type", None), encoder_type)
    )
    return current_name == new_name


def _reset_section(
    cfg: Config, section_key: str, content: Mapping[str, Any], applied: Mapping[str, Any]
) -> None:
    """Replace a dict with `content`, and apply the earlier overrides of its options again."""
    set_option(cfg, section_key, content)
    for key, value in applied.items():
        is_removed = value is None and get_option(cfg, key, None) is None
        if key.startswith(f"{section_key}.") and not is_removed:
            set_option(cfg, key, value)


def _remove_delete_keys(value: Any) -> Any:
    """Return `value` without `_delete_` keys, since a dict override always replaces the dict."""
    if not isinstance(value, Mapping):
        return value
    return {key: _remove_delete_keys(item) for key, item in value.items() if key != DELETE_KEY}


def set_option(cfg: Config, key: str, value: Any) -> None:
    """Set one option in place, creating missing parent dicts.

    A new key is accepted, because the component that receives it rejects unknown options. Setting
    a misspelled component to None would bypass that check, so it is rejected here.

    Args:
        cfg: The config to modify.
        key: A dotted path. List items are addressed by index.
        value: The new value. None disables a component.
    """
    *parent_keys, leaf_key = key.split(".")
    node: Any = cfg
    with wrap_errors(f"Cannot set {key}"):
        for parent_key in parent_keys:
            if isinstance(node, list):
                node = node[int(parent_key)]
                continue
            if node.get(parent_key) is None:
                require(
                    value is not None,
                    f"Cannot set {key}: the config has no key {parent_key!r}. "
                    f"{format_suggestion(parent_key, node)}",
                )
                node[parent_key] = {}
            node = node[parent_key]
            require(
                isinstance(node, Mapping | list),
                f"Cannot set {key}: {parent_key} is {node!r}, not a dict or a list.",
            )
        if isinstance(node, list):
            node[int(leaf_key)] = value
            return
        is_validated_later = parent_keys in ([], ["data"]) or "type" in node
        if value is None and leaf_key not in node and not is_validated_later:
            raise PcdaError(
                f"Cannot disable {key}: the config has no key {leaf_key!r}. "
                f"{format_suggestion(leaf_key, node)}"
            )
        node[leaf_key] = value

"""Loading of config files."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.utils import import_modules_from_strings

from pcda.checkpoint.migration import upgrade_config
from pcda.checkpoint.work_dir import is_resolved_config
from pcda.config.builtin_configs import CONFIG_DIRECTORY, list_config_names
from pcda.config.overrides import apply_overrides, parse_value
from pcda.config.schedule import rescale_schedule
from pcda.config.validation import check_config
from pcda.errors import PcdaError, format_suggestion, wrap_errors

__all__ = ["find_config", "load_config", "parse_value", "read_config_file", "rescale_schedule"]


def find_config(name: str | Path) -> Path:
    """Return the path of a config.

    Args:
        name: A file path, or the name of a built-in config such as `glrv/small_folder`.
    """
    if Path(name).is_file():
        return Path(name)
    short_name = Path(name).as_posix().removeprefix("configs/").removesuffix(".py")
    builtin_names = list_config_names()
    if short_name not in builtin_names:
        hint = format_suggestion(
            short_name, builtin_names, fallback="Run `pcda configs` to list them."
        )
        raise PcdaError(f"{name} is neither a file nor a built-in config. {hint}")
    return CONFIG_DIRECTORY / f"{short_name}.py"


def read_config_file(path: Path) -> Config:
    """Return the unvalidated content of a config file, without the names that start with `_`."""
    os.environ["PCDA_CONFIGS"] = CONFIG_DIRECTORY.as_posix()
    with wrap_errors(f"Cannot load {path}"):
        cfg = Config.fromfile(path, import_custom_modules=False)
        if imported_names := getattr(cfg, "_imported_names", None):  # It is a lazy-import config.
            options = {key: cfg[key] for key in cfg if key not in imported_names}
            cfg = Config(_import_lazy_objects(options), filename=str(path))
    for key in [key for key in cfg if key.startswith("_")]:
        cfg.pop(key)
    return cfg


def _import_lazy_objects(value: Any) -> Any:
    """Return a copy of nested `value` in which every lazy import is resolved."""
    if isinstance(value, Mapping):
        return {key: _import_lazy_objects(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_import_lazy_objects, value))
    return value.build() if isinstance(value, LazyObject | LazyAttr) else value


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> Config:
    """Load and validate a config, and import its `custom_imports`.

    Args:
        name: A file path, or the name of a built-in config such as `glrv/small_folder`.
        options: Dotted overrides, such as `{"model.encoder.k": 10}`.

    Returns:
        The config with the overrides applied.
    """
    path = find_config(name)
    cfg = read_config_file(path)
    is_format_1 = is_resolved_config(path) and "preparation" not in cfg.get("data", {})
    if is_format_1:
        cfg = Config(upgrade_config(cfg.to_dict()), filename=str(path))
    apply_overrides(cfg, options or {})
    check_config(cfg)
    _import_custom_modules(cfg, path.parent)
    return cfg


def _import_custom_modules(cfg: Config, config_directory: Path) -> None:
    """Search `sys.path` first, then `config_directory` and the current directory."""
    if not cfg.get("custom_imports"):
        return
    sys.path += [str(config_directory.resolve()), str(Path.cwd())]
    with wrap_errors("custom_imports"):
        try:
            import_modules_from_strings(**cfg.custom_imports)
        except ImportError as error:  # MMEngine's message omits the name of the missing module.
            raise error.__context__ or error from None

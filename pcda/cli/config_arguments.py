"""Arguments that select a config or override its keys."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from pcda.cli.arguments import (
    AXIS_CHOICES,
    UNIT_CHOICES,
    UP_CHOICES,
    add_columns_argument,
    add_single_objects_argument,
)
from pcda.errors import require

if TYPE_CHECKING:
    from mmengine import Config

CONFIG_KEY_BY_ARGUMENT = {
    "source": "data.source",
    "target": "data.target",
    "source_up": "data.source_up",
    "target_up": "data.target_up",
    "source_unit": "data.source_unit",
    "target_unit": "data.target_unit",
    "source_columns": "data.source_columns",
    "target_columns": "data.target_columns",
    "single_objects": "data.single_objects",
    "labels": "data.labels",
    "load_from": "load_from",
    "data_root": "data.root",
    "work_dir": "work_dir",
    "seed": "randomness.seed",
    "resume": "resume",
    "overwrite": "overwrite",
    "amp": "model.amp",
}
CONFIG_HELP = "a config file, or the name of a built-in config such as glrv/demo"


def add_training_data_arguments(parser: ArgumentParser) -> None:
    """Add an optional `config`, and the options of both domains."""
    parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP}; default: the recommended config")
    _add_domain_arguments(parser, "source", AXIS_CHOICES, "up axis of the source")
    _add_target_arguments(parser)


def add_evaluation_data_arguments(parser: ArgumentParser) -> None:
    """Add the required `config` and `checkpoint`, and the options of the target domain."""
    parser.add_argument("config", help=CONFIG_HELP)
    parser.add_argument("checkpoint", help="a checkpoint file, such as best.pth")
    _add_target_arguments(parser)


def _add_target_arguments(parser: ArgumentParser) -> None:
    up_help = "up axis of the target, or 'any' for arbitrary orientations"
    _add_domain_arguments(parser, "target", UP_CHOICES, up_help)
    add_columns_argument(parser, subject="both domains'")
    add_single_objects_argument(parser)
    add_data_root_argument(parser)


def _add_domain_arguments(
    parser: ArgumentParser, role: str, up_choices: tuple[str, ...], up_help: str
) -> None:
    parser.add_argument(f"--{role}", help="a directory, or a domain of the config's benchmark")
    parser.add_argument(f"--{role}-up", choices=up_choices, help=f"{up_help}; default: z")
    parser.add_argument(
        f"--{role}-unit",
        choices=UNIT_CHOICES,
        help=f"length unit of the {role}; with both units set, metric size is a model input",
    )
    add_columns_argument(parser, f"--{role}-columns", f"the {role}'s")


def add_data_root_argument(parser: ArgumentParser) -> None:
    """Add `--data-root`, the parent directory of benchmark datasets."""
    parser.add_argument("--data-root", help="directory for reading and downloading benchmark data")


def add_cfg_options_argument(parser: ArgumentParser) -> None:
    """Add `--cfg-options`, which overrides config keys by their dotted names."""
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="config overrides, such as model.encoder.k=10 or model.objectives.scale=None",
    )


def parse_cfg_options(args: Namespace) -> dict[str, Any]:
    """Return the values of `--cfg-options` in `args`, by dotted config key."""
    from pcda.config.loading import parse_value

    overrides = {}
    for pair in args.cfg_options:
        key, separator, text = pair.partition("=")
        require(key and separator, f"--cfg-options expects KEY=VALUE, got {pair!r}.")
        overrides[key] = parse_value(text)
    return overrides


def collect_overrides(args: Namespace) -> dict[str, Any]:
    """Return all config overrides in `args`. A dedicated flag overrides `--cfg-options`."""
    values = {key: getattr(args, name, None) for name, key in CONFIG_KEY_BY_ARGUMENT.items()}
    for key in "data.source_columns", "data.target_columns":
        values[key] = values[key] or args.columns
    overrides = parse_cfg_options(args)
    for key, value in values.items():
        if value is not None and value is not False:
            overrides[key] = value
    return overrides


def load_config_from_args(args: Namespace) -> "Config":
    """Load `args.config`, or the default config for `args.source`, with all overrides applied."""
    from pcda.config.defaults import select_default_config
    from pcda.config.loading import load_config

    return load_config(args.config or select_default_config(args.source), collect_overrides(args))

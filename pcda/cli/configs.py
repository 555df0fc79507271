"""`pcda configs`: list the built-in configs."""

from argparse import Namespace

from pcda.cli.arguments import Subparsers, add_command_parser
from pcda.config.builtin_configs import list_config_names


def register_command(subparsers: Subparsers) -> None:
    """Add the `configs` parser to `subparsers`."""
    add_command_parser(subparsers, "configs", "List the built-in configs.", run_command)


def run_command(args: Namespace) -> None:
    """Print one config name per line."""
    print("\n".join(list_config_names()))

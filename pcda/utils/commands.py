"""Formatting of commands that the user can paste into a shell."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path


def format_command(arguments: Sequence[str]) -> str:
    """Join `arguments` with the quoting of this platform's shell."""
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def format_path_argument(path: Path) -> str:
    """Return `path`, relative if possible, in a form that cannot be parsed as an option."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    text = str(path)
    if not text.isprintable():
        text = os.fsencode(text).decode(errors="backslashreplace")
    return f"./{text}" if text.startswith(("-", "~")) else text

"""The exception type for user errors, and functions that format its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

FROM_CFG_ERROR = (
    "Runner.from_cfg cannot build a pcda run, because the model's classes are read from the "
    "preprocessed data. Call pcda.apis.train(cfg) or pcda.apis.evaluate(cfg, checkpoint)."
)


class PcdaError(Exception):
    """An invalid input, an invalid option or a failed run.

    The message names the cause. The command line prints it without a traceback.
    """


def require(condition: object, message: str) -> None:
    """Raise `PcdaError` unless a condition is true.

    Args:
        condition: The value whose truth is tested.
        message: The error message.
    """
    if not condition:
        raise PcdaError(message)


@contextmanager
def wrap_errors(context: str) -> Iterator[None]:
    """Convert any exception in the block to `PcdaError`.

    Use it around library calls whose arguments come from the user's config.

    Args:
        context: The prefix of the error message, such as the config key in use.
    """
    try:
        yield
    except PcdaError:
        raise
    except Exception as error:
        raise PcdaError(f"{context}: {type(error).__name__}: {error}") from error


def format_suggestion(name: str, valid_names: Iterable[str], fallback: str = "") -> str:
    """Format a sentence that suggests the valid name most similar to an invalid one.

    Args:
        name: The invalid name.
        valid_names: The names that would have been accepted.
        fallback: The sentence to return if no name is similar. The default lists `valid_names`.

    Returns:
        A sentence to append to an error message.
    """
    names = sorted(valid_names)
    matches = difflib.get_close_matches(name, names, n=1)
    if matches:
        return f"Did you mean {matches[0]!r}?"
    return fallback or f"Valid names: {', '.join(names) or 'none'}."


def format_truncated_list(lines: Iterable[str], max_lines: int = 20) -> str:
    """Format an indented list for a message.

    Args:
        lines: The list items.
        max_lines: The number of items to show. The remaining items are only counted.

    Returns:
        The list, with a newline before each item.
    """
    lines = list(lines)
    omitted_count = len(lines) - max_lines
    footer = [f"... and {omitted_count} more"] if omitted_count > 0 else []
    return "".join(f"\n  {line}" for line in lines[:max_lines] + footer)

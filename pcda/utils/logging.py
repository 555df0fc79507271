"""Console messages, which are also written to the log file of the current run.

Every command imports this module at startup, so it must not import torch at module level.
"""

import io
import logging
import sys

# Replaces a character that the encoding lacks with an escape sequence, such as \u6905.
ENCODING_ERROR_HANDLER = "backslashreplace"

logger = logging.getLogger("pcda")
logger.setLevel(logging.INFO)
logger.propagate = False
logger.addHandler(logging.NullHandler())

_printed_warnings: set[str] = set()


def configure_stdout() -> None:
    """Make stdout escape the characters that its encoding lacks, as stderr always does.

    On Windows, piped output uses the ANSI code page, which cannot encode every class name.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=ENCODING_ERROR_HANDLER)


def add_log_file(handler: logging.FileHandler) -> None:
    """Copy the messages of `print_log` to a log file, and set the file's encoding to UTF-8.

    Args:
        handler: The handler of a log file that is open and has not been written to yet.
    """
    assert handler.stream is not None
    handler.stream.reconfigure(encoding="utf-8", errors=ENCODING_ERROR_HANDLER)
    logger.addHandler(handler)


def print_log(message: str) -> None:
    """Print a message to stdout and to the log file, in the main process only.

    Args:
        message: The text to print. Characters that stdout cannot encode are escaped.
    """
    from mmengine.dist import is_main_process

    if is_main_process():
        # Python programs do not call `configure_stdout`, so their stdout may be strict.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(message.encode(encoding, ENCODING_ERROR_HANDLER).decode(encoding), flush=True)
        logger.info(message)


def print_warning(message: str) -> None:
    """Print a message with the prefix "Warning: ", unless it was already printed.

    Args:
        message: The problem, followed by the action that resolves it.
    """
    if message not in _printed_warnings:
        _printed_warnings.add(message)
        print_log(f"Warning: {message}")


def reset_warnings() -> None:
    """Clear the record of printed warnings. Each command and each run calls this at its start."""
    _printed_warnings.clear()

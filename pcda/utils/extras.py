"""Lazy imports of optional dependencies."""

import importlib
from types import ModuleType

from pcda.errors import PcdaError

MODULE_BY_EXTRA = {"draco": "DracoPy", "e57": "pye57", "open3d": "open3d", "step": "cascadio"}


def import_extra(extra: str, purpose: str) -> ModuleType:
    """Import the module that an optional extra installs.

    Args:
        extra: The name of the extra, which is a key of `MODULE_BY_EXTRA`.
        purpose: The subject of the error message, such as "Reading a STEP file".

    Returns:
        The imported module.

    Raises:
        PcdaError: If the module is not installed.
    """
    module_name = MODULE_BY_EXTRA[extra]
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise PcdaError(
            f"{purpose} needs {module_name}, which is installed by the extra {extra!r}: "
            f'run pip install ".[{extra}]" in the pcda source directory'
        ) from error

"""An import hook that replaces OpenCV with a stub if it fails to load.

MMEngine and mmcv depend on the OpenCV build that links to libGL, which servers often lack, but
pcda never calls their image functions. Depending on the headless build as well would not help:
both builds install the same files, so the one installed last overwrites the other.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _OpenCVStub(ModuleType):
    """A `cv2` module with the attributes read at import time. Its functions raise ImportError."""

    __version__ = "unavailable"

    def __init__(self, cause: ImportError) -> None:
        super().__init__("cv2")
        self.cause = cause

    def setNumThreads(self, count: int) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return 0 if name.isupper() else self._raise_import_error

    def _raise_import_error(self, *args: Any, **kwargs: Any) -> None:
        raise ImportError(f"OpenCV cannot be loaded: {self.cause}")


class _OpenCVLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        original_path = list(sys.path)
        try:
            super().exec_module(module)
        except ImportError as error:
            sys.path[:] = original_path  # OpenCV adds its directory to sys.path while it loads
            sys.modules["cv2"] = _OpenCVStub(error)
            sys.modules["cv2"].__spec__ = module.__spec__


class _OpenCVFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "cv2" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _OpenCVLoader(name, spec.loader.path)
        return spec


def make_opencv_optional() -> None:
    """Install the import hook. It has no effect unless `import cv2` raises ImportError."""
    sys.meta_path.insert(0, _OpenCVFinder())

"""The work directory of one run."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from pprint import pformat
from typing import Any

from filelock import FileLock, Timeout
from mmengine.dist import master_only

from pcda.errors import PcdaError, require
from pcda.utils.atomic import write_atomic
from pcda.utils.outputs import back_up_file

CONFIG_HEADER = "# The resolved config of this run, written by pcda.\n"
DERIVED_FILE_PATTERN = re.compile(
    r"metrics(\.\d+)?\.json|(best|last)(\.raw)?(\.\d+)?\.onnx|report\.html|test\.log"
)
Metrics = dict[str, dict[str, float]]  # split name -> metric name -> value


def is_resolved_config(path: Path) -> bool:
    """Return whether the file at `path` is a config that pcda wrote to a work directory."""
    with path.open("rb") as file:
        return file.readline().rstrip() == CONFIG_HEADER.encode().rstrip()


class WorkDir:
    """The output files of a run. Only the main process writes them.

    Args:
        path: The work directory, which need not exist yet.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.best, self.last = self.path / "best.pth", self.path / "last.pth"
        self.metrics, self.config = self.path / "metrics.json", self.path / "config.py"
        self.report = self.path / "report.html"

    def has_results(self) -> bool:
        """Return whether the directory contains a checkpoint, metrics or a report."""
        return any(path.exists() for path in (self.last, self.best, self.metrics, self.report))

    def check_available(self, resume: bool, overwrite: bool) -> None:
        """Raise `PcdaError` if a run would unintentionally replace files in the directory.

        Args:
            resume: Whether the run continues from last.pth.
            overwrite: Whether the run may replace existing results.
        """
        require(not (resume and overwrite), "--resume and --overwrite are mutually exclusive.")
        require(
            not self.config.exists() or is_resolved_config(self.config),
            f"The run would replace {self.config}, which pcda did not write. "
            "Choose another --work-dir.",
        )
        if resume:
            require(
                self.last.exists() or not self.has_results(),
                f"{self.path} contains results, but no last.pth to resume from.",
            )
        else:
            require(
                overwrite or not self.has_results(),
                f"{self.path} contains the results of another run. Continue it with --resume, "
                "choose another --work-dir, or replace it with --overwrite.",
            )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory for the `with` block. Raise `PcdaError` if it is already locked."""
        lock = FileLock(self.path / ".lock")
        try:
            master_only(lock.acquire)(timeout=0)
        except Timeout as error:
            raise PcdaError(f"Another run is using {self.path}.") from error
        try:
            yield
        finally:
            lock.release()

    @master_only
    def remove_derived_files(self, include_best: bool = False) -> None:
        """Delete the metrics, reports and ONNX files derived from replaced checkpoints.

        Args:
            include_best: Whether to delete best.pth too, because it has not been replaced yet.
        """
        if include_best:
            self.best.unlink(missing_ok=True)
        test_directory = self.path / "test"
        for path in [*self.path.glob("*"), *test_directory.glob("*")]:
            if DERIVED_FILE_PATTERN.fullmatch(path.name):
                path.unlink()
        with suppress(OSError):  # It does not exist, or is not empty.
            test_directory.rmdir()

    def read_config(self) -> dict[str, Any]:
        """Parse the resolved config without executing it. Return `{}` if that fails."""
        with suppress(OSError, SyntaxError, ValueError, AttributeError):
            if is_resolved_config(self.config):
                assignments: Any = ast.parse(self.config.read_bytes()).body
                return {node.targets[0].id: ast.literal_eval(node.value) for node in assignments}
        return {}

    @master_only
    def write_config(self, config: Mapping[str, Any]) -> None:
        """Write config.py in key order. `Config.dump` would sort the phases and transforms."""
        lines = [
            f"{key} = {pformat(value, width=100, compact=True, sort_dicts=False)}\n"
            for key, value in config.items()
            if key not in ("resume", "overwrite")
        ]
        write_atomic(self.config, "".join([CONFIG_HEADER, *lines]).encode())

    @master_only
    def write_metrics(self, metrics: Mapping[str, Mapping[str, float]]) -> None:
        """Write metrics.json. An existing file that differs is backed up as `metrics.<n>.json`."""
        content = (json.dumps(metrics, indent=2) + "\n").encode()
        if self.metrics.exists() and self.metrics.read_bytes() != content:
            back_up_file(self.metrics)
        write_atomic(self.metrics, content)

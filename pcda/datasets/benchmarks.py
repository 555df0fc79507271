"""The named domains of a public benchmark: the config's `data.domains`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcda.datasets.domain import Domain
from pcda.datasets.download import download_domain
from pcda.registry import DATASETS


class Benchmark:
    """Builds and downloads domains by name.

    Args:
        configs: The config of each domain, with an optional `url` of its archive.
        root: The directory that the domains' paths are relative to.
    """

    def __init__(self, configs: Mapping[str, Any], root: str) -> None:
        self.configs, self.root = configs, root
        self.urls = {name: config.get("url") for name, config in configs.items()}
        for name in configs:
            self.build_domain(name)  # This reports invalid options of unused domains too.

    def build_domain(self, name: str, **overrides: Any) -> Domain:
        """Build the domain `name`, with `overrides` replacing options of its config."""
        config = {key: value for key, value in self.configs[name].items() if key != "url"}
        path = Path(self.root, config.get("path", name)).expanduser()
        return DATASETS.build({**config, "path": str(path), **overrides})

    def find_domain_name(self, name_or_path: str) -> str | None:
        """Return the name of the domain that has this name or directory, or None.

        A directory that is specified by path thus keeps its up axis, layout and split.
        """
        if name_or_path in self.configs:
            return name_or_path
        path = Path(name_or_path).expanduser().resolve()
        for name, config in self.configs.items():
            if "path" in config and path.match(config["path"]):
                return name
        return None

    def needs_download(self, name: str) -> bool:
        """Return whether the domain `name` has a URL and its directory is missing."""
        return bool(self.urls[name]) and not self.build_domain(name).path.exists()

    def download_archive(self, name: str) -> None:
        """Download the domain `name`, and any missing domains in the same archive."""
        url, domain = self.urls[name], self.build_domain(name)
        paths = [self.build_domain(other).path for other in self.configs if self.urls[other] == url]
        download_domain(url, domain.path, paths, domain.layout)

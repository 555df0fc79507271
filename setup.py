"""Packages configs/ as pcda/configs. The project metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

configs = find_namespace_packages(include=["configs", "configs.*"], exclude=["*.__pycache__"])
setup(
    packages=find_packages(include=["pcda", "pcda.*"]) + [f"pcda.{name}" for name in configs],
    package_dir={"pcda": "pcda", "pcda.configs": "configs"},
)

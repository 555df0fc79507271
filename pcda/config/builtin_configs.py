"""Location of the built-in configs: inside an installed package, or next to it in a checkout."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)
SWEEP_DIRECTORY = CONFIG_DIRECTORY / "_sweeps_"
OVERRIDE_DIRECTORY = CONFIG_DIRECTORY / "_base_" / "overrides"


def list_config_names() -> list[str]:
    """Return the sorted names of the runnable built-in configs, such as `glrv/small_folder`."""
    paths = sorted(CONFIG_DIRECTORY.glob("[!_]*/[!_]*.py"))
    return [path.relative_to(CONFIG_DIRECTORY).with_suffix("").as_posix() for path in paths]

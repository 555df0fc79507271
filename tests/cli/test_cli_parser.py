"""The argument parser of the `pcda` command."""

import subprocess
import sys
from typing import get_args

import pytest

from pcda.cli import COMMAND_MODULES, main
from pcda.cli.arguments import UP_CHOICES
from pcda.geometry.axes import Axis


@pytest.mark.parametrize("module", COMMAND_MODULES)
def test_each_module_registers_the_command_of_its_name(module, capsys):
    name = module.__name__.rpartition(".")[2]
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: pcda {name}")


def test_up_choices_equal_the_axis_type():
    assert get_args(Axis) == UP_CHOICES


def test_building_the_parser_does_not_import_numpy():
    script = "import sys, pcda.cli; pcda.cli.build_parser(); assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

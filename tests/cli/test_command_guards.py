"""No plug-in sets the exit status, and no option value is dropped."""

import subprocess
import sys

import click
import pytest

from tests.support import write_text
from weatherbench.cli import COMMAND_MODULES, main

DETECTOR = """
import argparse, sys, click
{at_import}
class Detector:
    def __init__(self):
        {in_constructor}
    @property
    def classes(self):
        {in_property}
        return ["Car", "Pedestrian", "Cyclist"]
    def __call__(self, image):
        {in_call}
        return [], [], []
"""
LOCATIONS = ("at_import", "in_constructor", "in_property", "in_call")


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize(
    "statement", ["sys.exit()", "raise click.exceptions.Exit(0)", "argparse.ArgumentParser().parse_args(['-h'])"]
)
def test_detector_that_exits_gives_status_1(cli, kitti, location, statement):
    write_text("detector.py", DETECTOR.format(**dict.fromkeys(LOCATIONS, "pass") | {location: statement}))
    result = cli("eval", "--suite", "clear", "--source", kitti, "--detector", "detector.py:Detector", fails=True)
    assert result.exit_code == 1
    assert "detector.py" in result.stderr


@pytest.mark.parametrize("condition", ["{effect: 'stop.py:stop'}", "{effect: visibility, severity: 100}"])
def test_effect_or_depth_function_that_exits_gives_status_1(cli, kitti, condition):
    write_text("stop.py", "import sys\ndef stop(*arguments):\n    sys.exit(0)")
    write_text("recipe.yaml", f"extends: clear\nconditions:\n  bad: {condition}")
    depth = ["--depth", "stop.py:stop"] if "visibility" in condition else []
    result = cli("generate", "recipe.yaml", "--source", kitti, *depth, fails=True)
    assert result.exit_code == 1
    assert "called sys.exit(0)" in result.stderr


def test_os_exit_gives_status_1_except_in_a_forked_child(kitti):
    program = """
import os
if not (child := os.fork()):
    os._exit(0)
print("child status", os.waitpid(child, 0)[1], flush=True)
os._exit(0)
"""
    write_text("stop.py", program)
    write_text("recipe.yaml", "extends: clear\nconditions:\n  bad: {effect: 'stop.py:stop'}")
    command = [sys.executable, "-m", "weatherbench", "generate", "recipe.yaml", "--source", kitti]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "child status 0" in result.stdout + result.stderr
    assert "stop.py, line 6 ended the process with os._exit(0)" in result.stderr


def list_single_value_options(command, path):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_single_value_options(subcommand, [*path, name])
    for option in command.params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            yield path, option


@pytest.mark.parametrize("name", COMMAND_MODULES)
def test_repeated_single_value_option_is_a_usage_error(cli, name):
    for path, option in list_single_value_options(main.get_command(None, name), [name]):
        arguments = [text for value in "12" for text in (option.opts[0], *[value] * option.nargs)]
        result = cli(*path, *arguments, fails=True)
        assert result.exit_code == 2
        assert f"{option.opts[0]} takes one value, but is given 2 times" in result.stderr

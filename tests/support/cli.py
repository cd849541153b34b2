"""Run the command line in a subprocess."""

import subprocess
import sys

from tests.support.constants import REPOSITORY_ROOT

CLI_COMMAND = [sys.executable, str(REPOSITORY_ROOT / "cli.py")]


def to_cli_flags(settings):
    flags = []
    for name, value in settings.items():
        flags += ["--" + name.replace("_", "-"), str(value)]
    return flags


def run_cli(*arguments, **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)

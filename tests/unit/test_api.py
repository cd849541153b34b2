"""The public names of the package, and the guard that each API function enters."""

import inspect
import os

import pytest
from ultralytics.nn import tasks

import rankcut
from rankcut.errors import InputError
from rankcut.search.listener import Listener

pytestmark = pytest.mark.quick

TOO_LONG_NAME = "x" * 300
FUNCTION_NAMES = [name for name in rankcut.__all__ if not inspect.isclass(getattr(rankcut, name))]


class PathWasRead(Exception):
    pass


class ProbePath(os.PathLike):
    """Aborts the call that first uses this path, and reports whether the guard was active."""

    def __fspath__(self):
        raise PathWasRead(tasks.SAFE_LOAD)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_api_function_enters_the_guard_before_reading_a_path(name, monkeypatch):
    monkeypatch.setattr(tasks, "SAFE_LOAD", False)
    function = getattr(rankcut, name)
    arguments = {}
    for parameter in inspect.signature(function).parameters.values():
        is_required = parameter.default is parameter.empty
        if parameter.name == "config" or (is_required and parameter.kind != parameter.VAR_KEYWORD):
            arguments[parameter.name] = ProbePath()
    with pytest.raises(PathWasRead) as error_info:
        function(**arguments)
    assert error_info.value.args == (True,)
    assert tasks.SAFE_LOAD is False


def test_public_names_are_not_shadowed_by_subpackages():
    assert rankcut.Listener is Listener
    assert "search" in FUNCTION_NAMES
    assert all(inspect.isfunction(getattr(rankcut, name)) for name in FUNCTION_NAMES)


@pytest.mark.parametrize(
    "out",
    ["file", "file/run", TOO_LONG_NAME, f"{TOO_LONG_NAME}/run", "broken", "loop", "pipe"],
    ids=lambda out: out[-10:],
)
def test_unusable_output_directory_is_an_input_error(out, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "broken").symlink_to(tmp_path / "missing/run")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="--out"):
        rankcut.search(demo=True, out=tmp_path / out)

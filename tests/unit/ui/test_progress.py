import contextlib
import os

import pytest

from rankcut.ui.progress import ProgressDisplay

pytestmark = pytest.mark.quick


def test_display_survives_a_closed_pipe(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    # Closing the pipe flushes it, as interpreter exit does.
    with open(write_descriptor, "w") as pipe, open(tmp_path / "log", "w") as log:
        with contextlib.redirect_stdout(pipe):
            display = ProgressDisplay()
        display.say("first")
        assert os.read(read_descriptor, 100) == b"first\n"
        os.close(read_descriptor)
        with contextlib.redirect_stdout(log):  # as during baseline training
            display.say("second")
            display.say("third")
            print("logged")
    assert (tmp_path / "log").read_text() == "logged\n"


def test_display_prints_markup_literally(capsys):
    ProgressDisplay().begin("[bold]class[/bold] :smile:")
    assert capsys.readouterr().out == "[bold]class[/bold] :smile:\n"

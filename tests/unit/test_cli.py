"""Argument parsing and exit statuses of the command line."""

import os
import sys
from pathlib import Path
from unittest.mock import ANY, Mock, patch

import pytest
from typer.testing import CliRunner

import rankcut
from rankcut.cli import app, main
from rankcut.errors import InputError


def test_invalid_input_exits_with_status_2_and_one_line(data, tmp_path, monkeypatch, capsys):
    arguments = ["rankcut", "search", "--model=missing.pt", f"--data={data}", f"--out={tmp_path}"]
    monkeypatch.setattr(sys, "argv", arguments)
    with patch.dict(os.environ), pytest.raises(SystemExit) as exit_info:
        main()
    stderr = capsys.readouterr().err
    assert exit_info.value.code == 2
    assert stderr.count("\n") == 1 and "missing.pt" in stderr


@pytest.mark.quick
def test_compare_splits_seeds_at_commas(monkeypatch):
    compare = Mock(side_effect=InputError)
    monkeypatch.setattr(rankcut, "compare", compare)
    CliRunner().invoke(app, ["compare", "a.pt", "b.pt,c.pt", "--data", "data.yaml"])
    assert compare.call_args.args[:2] == (["a.pt"], ["b.pt", "c.pt"])


@pytest.mark.quick
def test_interrupted_resume_prints_a_quoted_command(monkeypatch):
    resume = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr(rankcut, "resume", resume)
    result = CliRunner().invoke(app, ["resume", "my run", "--max-drop", "0", "--json"])
    resume.assert_called_once_with(Path("my run"), listener=ANY, max_drop=0)
    assert result.exit_code == 130 and "rankcut resume 'my run'" in result.stderr

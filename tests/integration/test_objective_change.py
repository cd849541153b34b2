"""Resuming a finished run with another objective."""

import shutil

import pytest
from typer.testing import CliRunner

import rankcut
from rankcut.cli import app
from rankcut.errors import InputError
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runs.directory import RunDirectory
from rankcut.search.listener import Listener
from tests.support.constants import QUICK_SETTINGS
from tests.support.partial_run import record_trial_jobs, skip_report


@pytest.fixture
def run(finished_run, tmp_path, monkeypatch, fake_timer):
    skip_report(monkeypatch)
    return shutil.copytree(finished_run, tmp_path / "path with spaces")


def read_checkpoint_arch(path):
    return read_checkpoint(path).network.arch


def count_trials_with_changes(trials):
    return sum(bool(trial.changes) for trial in trials)


def test_new_objective_keeps_baseline_trials_and_earlier_winner(run, weights, data):
    first = RunDirectory(run).get_result()
    budget = round(0.8 * min(trial.cost for trial in first.trials), 2)
    second = rankcut.resume(run, budget=f"flops={budget}")
    assert second.winner.cost <= budget
    assert second.winner.steps > first.winner.steps
    first_checkpoints = [trial.checkpoint for trial in first.trials]
    assert [trial.checkpoint for trial in second.trials[: len(first.trials)]] == first_checkpoints
    assert second.confirmed.before.ap == first.confirmed.before.ap
    assert read_checkpoint_arch(run / "best/model.pt") == second.winner.arch
    earlier_path = run / f"earlier/{first.winner.number}/model.pt"
    assert read_checkpoint_arch(earlier_path) == first.winner.arch

    assert rankcut.resume(run) == second
    with pytest.raises(InputError, match="rankcut resume"):
        rankcut.search(weights, data, out=run, **QUICK_SETTINGS)
    with pytest.raises(InputError, match="does not time its trials"):
        rankcut.resume(run, budget="latency=0.5")
    assert rankcut.resume(run, max_drop=3).winner.gain.value > -5


def test_interrupted_new_objective_keeps_earlier_result(run, tmp_path, monkeypatch):
    trial_jobs = record_trial_jobs(monkeypatch)
    first = RunDirectory(run).get_result()

    class InterruptingListener(Listener):
        def trial(self, trial):
            if trial.number == len(first.trials):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rankcut.resume(run, max_drop=30, listener=InterruptingListener())
    assert RunDirectory(run).get_result() is None
    assert len(trial_jobs) == 1

    report = rankcut.report(run).read_text()
    assert str(first.confirmed.gain) in report
    assert "new objective was interrupted" in report
    output = CliRunner().invoke(app, ["export", str(run), "--to", str(tmp_path / "out")]).stdout
    assert "the winner, validated" in " ".join(output.split())
    assert read_checkpoint_arch(tmp_path / "out/model.pt") == first.winner.arch

    restored = rankcut.resume(run, max_drop=QUICK_SETTINGS["max_drop"])
    assert restored == first == RunDirectory(run).get_result()
    assert len(trial_jobs) == 1


def test_trial_limit_includes_earlier_trials(run):
    earlier_count = count_trials_with_changes(RunDirectory(run).get_trials())
    result = rankcut.resume(run, trials=6)
    assert earlier_count < count_trials_with_changes(result.trials) <= 6

"""Searches that time out, fail in training, or reject their winner in held-out validation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rankcut
from rankcut.engine import holdout_comparison
from rankcut.engine.jobs import TrialJob
from rankcut.measure.interval import Interval
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runs.directory import RunDirectory
from rankcut.train.distill import Distiller
from rankcut.train.loop import DivergedError
from tests.support.constants import QUICK_SETTINGS
from tests.support.partial_run import copy_until

pytestmark = pytest.mark.usefixtures("fake_timer")


@pytest.fixture
def unvalidated_run(finished_run, tmp_path):
    """A copy of the finished run, truncated just before held-out validation."""
    return copy_until(finished_run, tmp_path / "run", "confirm")


def test_timed_out_search_exports_and_resumes_with_more_time(weights, data, tmp_path, monkeypatch):
    settings = QUICK_SETTINGS | {"time": "1s", "trials": 2}
    with monkeypatch.context() as patch:
        patch.setattr("rankcut.engine.evaluator.SEARCH_TIME_FRACTION", 0)
        result = rankcut.search(weights, data, out=tmp_path, **settings)
    assert "Stopped searching" in result.notes[0] and (tmp_path / "best/model.pt").exists()
    assert len(result.trials) == 1
    assert rankcut.resume(tmp_path, time="9h").winner.number > 0


def test_job_past_its_deadline_is_not_distilled(worker):
    result = worker.run_job(TrialJob(worker.config.baseline, (), range(5), deadline=0))
    assert (result.message, result.steps, result.timed_out) == ("not distilled", 0, True)


def test_rejected_winner_is_not_listed_or_exported(
    unvalidated_run, finished_run, monkeypatch, tmp_path
):
    original_compare = holdout_comparison.compare_evaluated_models

    def compare_with_large_drop(before, after, *arguments):
        comparison = original_compare(before, after, *arguments)
        return comparison if before is after else replace(comparison, gain=Interval(-50, -60, -40))

    monkeypatch.setattr(holdout_comparison, "compare_evaluated_models", compare_with_large_drop)
    result = rankcut.resume(unvalidated_run)
    rejected_number = RunDirectory(finished_run).get_result().winner.number
    assert result.trials[rejected_number].kept and result.winner.number == 0
    assert sum("Fell back" in note for note in result.notes) == 1
    assert result.rejected == (rejected_number,) and result.confirmed.gain == Interval(0, 0, 0)
    curve_numbers = [point.trial for point in result.curve]
    assert 0 in curve_numbers and rejected_number not in curve_numbers
    path = rankcut.export(unvalidated_run, tmp_path / "out", max_drop=QUICK_SETTINGS["max_drop"])
    assert read_checkpoint(path).network.arch == result.baseline.arch


def test_winner_slower_than_the_baseline_is_rejected(unvalidated_run, monkeypatch):
    timings = np.array([[1.0], [1.3]])
    monkeypatch.setattr("rankcut.measure.latency.measure_interleaved", lambda *arguments: timings)
    result = rankcut.resume(unvalidated_run)
    assert result.winner.number == 0
    assert any("Fell back" in note and "1.30" in note for note in result.notes)


def test_oom_halves_the_micro_batch_and_nan_fails_one_trial(weights, data, tmp_path, monkeypatch):
    original_distill = Distiller.distill
    errors = [torch.OutOfMemoryError(), DivergedError("training reached NaN")]
    micro_batch_sizes = []

    def distill_after_errors(self, student, steps, options, *arguments):
        micro_batch_sizes.append(options.micro_batch_size)
        if errors:
            raise errors.pop(0)
        return original_distill(self, student, steps, options, *arguments)

    monkeypatch.setattr(Distiller, "distill", distill_after_errors)
    settings = QUICK_SETTINGS | {"budget": "flops=0.7", "trials": 1}
    result = rankcut.search(weights, data, out=tmp_path, **settings)
    assert micro_batch_sizes == [16, 8, 8]
    assert "NaN" in result.trials[1].reason
    assert result.trials[-1].reason == "distilled for 12 steps"

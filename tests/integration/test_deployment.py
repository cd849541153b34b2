"""A search for a runtime under a budget, and the artifact that it validates."""

import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import rankcut
from rankcut.cli import app
from rankcut.deploy import calibration
from rankcut.errors import InputError
from rankcut.runs.directory import RunDirectory
from rankcut.runtimes.exported_model import ExportedModel
from tests.support.exports import INT8_RUN_MAX_KILOBYTES, patch_latency

BEST_ARTIFACT = "best/model_int8.onnx"


def truncate_journal(run_path, key_prefix):
    """Remove the first record whose key starts with `key_prefix`, and all later records."""
    journal_path = run_path / "journal.jsonl"
    earlier_records, separator, _ = journal_path.read_text().partition(f'{{"key": "{key_prefix}')
    assert separator
    journal_path.write_text(earlier_records)


@pytest.fixture
def run_path(int8_run, tmp_path):
    """A copy of `int8_run` that a test may modify."""
    return shutil.copytree(int8_run, tmp_path / "run")


def test_result_describes_best_artifact_which_meets_all_limits(int8_run, weights, wide_data):
    result = RunDirectory(int8_run).get_result()
    path = int8_run / BEST_ARTIFACT
    before, after = result.confirmed.before, result.confirmed.after
    assert result.winner.number
    assert after.file_bytes == path.stat().st_size
    assert after.file_bytes <= 1000 * INT8_RUN_MAX_KILOBYTES < result.baseline.file_bytes
    assert after.latency_ms == after.file_bytes / 1e5
    assert (before.deployed.precision, after.deployed.precision) == ("fp32", "int8")
    assert before.deployed.shape == after.deployed.shape == (32, 64)
    assert ExportedModel.from_path(path).shape == (32, 64)
    speedup = before.latency_ms / after.latency_ms
    assert "model_int8.onnx runs in" in result.verdict
    assert f"a {speedup:.1f}x speedup" in result.verdict

    comparison = rankcut.compare(weights, path, wide_data)
    assert comparison.gain == result.confirmed.gain
    assert comparison.before.ap == before.ap
    assert comparison.after.params is None
    assert comparison.after.end_to_end_ms > 0


def test_export_and_resume_reuse_the_validated_artifact(run_path, tmp_path, monkeypatch):
    artifact = (run_path / BEST_ARTIFACT).read_bytes()
    result = RunDirectory(run_path).get_result()
    monkeypatch.setattr(calibration, "CALIBRATION_IMAGE_COUNT", 4)  # a new export would differ
    assert rankcut.export(run_path, tmp_path / "export").read_bytes() == artifact
    assert rankcut.resume(run_path) == result
    assert (run_path / BEST_ARTIFACT).read_bytes() == artifact


@pytest.mark.parametrize("is_identical", [True, False])
def test_corrupt_artifact_is_exported_again_and_validated_if_it_differs(
    is_identical, run_path, tmp_path, monkeypatch
):
    best_path = run_path / BEST_ARTIFACT
    artifact = best_path.read_bytes()
    result = RunDirectory(run_path).get_result()
    (run_path / f"trials/{result.winner.number}/model_int8.onnx").write_text("corrupt")
    patch_latency(monkeypatch, lambda file_bytes: 1.0)
    if not is_identical:
        monkeypatch.setattr(calibration, "CALIBRATION_IMAGE_COUNT", 16)
    resumed_result = rankcut.resume(run_path)
    assert (best_path.read_bytes() == artifact) == is_identical
    expected_latency_ms = result.confirmed.after.latency_ms if is_identical else 1
    assert resumed_result.confirmed.after.latency_ms == expected_latency_ms
    assert resumed_result.trials == result.trials
    assert rankcut.export(run_path, tmp_path / "export").read_bytes() == best_path.read_bytes()


def test_artifact_over_latency_budget_is_rejected(run_path, monkeypatch):
    truncate_journal(run_path, "confirm")
    patch_latency(monkeypatch, lambda file_bytes: 9.0)
    with pytest.raises(InputError, match="measures latency=9ms"):
        rankcut.resume(run_path)


def test_cheaper_fallback_trial_gets_final_fine_tuning(run_path, monkeypatch):
    first_result = RunDirectory(run_path).get_result()
    truncate_journal(run_path, "confirm")
    max_fast_bytes = 0.99 * first_result.confirmed.after.file_bytes
    patch_latency(monkeypatch, lambda file_bytes: 9.0 if file_bytes > max_fast_bytes else 1.0)
    result = rankcut.resume(run_path)
    assert (result.winner.number, result.winner.kind) == (len(first_result.trials), "longer")
    assert result.winner.cost < first_result.winner.cost
    number = first_result.winner.number
    assert result.notes[0] == f"Fell back from trial {number}: it measures latency=9ms."


@pytest.mark.parametrize(("imgsz", "expects_warning"), [("32,64", False), ("96,160", True)])
def test_export_warns_about_unevaluated_input_size(imgsz, expects_warning, int8_run, tmp_path):
    options = ["--to", str(tmp_path), "--precision", "fp32", "--imgsz", imgsz]
    output = CliRunner().invoke(app, ["export", str(int8_run), *options]).stdout
    assert output.startswith("Wrote")
    assert ("input size of 64 px, not 160" in output) == expects_warning


def test_unrequested_activation_does_not_outrank_winner(run_path):
    """The least accurate trial gets Hardswish, which a search on latency may choose by itself."""
    first_result = RunDirectory(run_path).get_result()
    truncate_journal(run_path, "result")
    last_trial = first_result.trials[-1]
    assert last_trial.kept
    assert last_trial != first_result.winner
    config = last_trial.config | {"activation": "nn.Hardswish()"}
    RunDirectory(run_path).add_trial(replace(last_trial, config=config), None)
    assert rankcut.resume(run_path).winner.number == first_result.winner.number

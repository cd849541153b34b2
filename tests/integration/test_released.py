"""Run directories as earlier releases wrote them. Never regenerate one: add one per new format."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

import rankcut
from rankcut.model.checkpoint import read_arch, read_checkpoint
from rankcut.runs.directory import RUN_FORMAT_VERSION, RunDirectory
from tests.support.constants import RELEASED_RUNS
from tests.support.partial_run import skip_report, truncate_journal

pytestmark = pytest.mark.usefixtures("fake_timer")

FORMAT_VERSIONS = sorted(
    int(path.stem.removeprefix("format-")) for path in RELEASED_RUNS.glob("format-*.zip")
)
IMAGE_SIZE = 64  # of every archived run


@pytest.fixture
def unpack_run(tmp_path, monkeypatch):
    skip_report(monkeypatch)

    def unpack(format_version):
        shutil.unpack_archive(RELEASED_RUNS / f"format-{format_version}.zip", tmp_path / "run")
        return tmp_path / "run"

    return unpack


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format_version", FORMAT_VERSIONS)
def test_export_and_report_need_no_dataset_and_keep_run_unchanged(
    format_version, unpack_run, tmp_path
):
    run = unpack_run(format_version)
    original_files = read_files(run)
    assert not (run / "demo").exists()
    result = RunDirectory.open_existing(run).get_result()

    exported = read_checkpoint(rankcut.export(run, tmp_path / "out", format="yolo")).network
    released = read_checkpoint(run / "best/model.pt").network
    assert released.arch == read_arch(run / "best/model.yaml")
    assert exported.arch == result.winner.arch == replace(released.arch, imgsz=IMAGE_SIZE)
    torch.testing.assert_close(exported.state_dict(), released.state_dict())

    report_path = rankcut.report(run)
    report = report_path.read_text()
    assert result.control
    assert str(result.confirmed.gain) in report
    assert RunDirectory(run).get_examples(result.winner)[0].jpeg in report
    report_path.unlink()
    assert read_files(run) == original_files


@pytest.mark.parametrize("format_version", FORMAT_VERSIONS)
def test_finished_run_resumes_to_same_result(format_version, unpack_run):
    """The archives omit the control's checkpoint, so `resume` rebuilds it."""
    run = unpack_run(format_version)
    expected = RunDirectory(run).get_result()
    best_files = read_files(run / "best")
    result = rankcut.resume(run)
    assert replace(result, trials=()) == replace(expected, trials=())
    assert result == RunDirectory(run).get_result()
    assert read_files(run / "best") == best_files
    assert json.loads((run / "run.json").read_text())["format"] == RUN_FORMAT_VERSION


def test_unfinished_format_1_run_continues_from_its_trials(unpack_run):
    run = unpack_run(1)
    truncate_journal(run, "confirm")
    expected_checkpoints = [trial.checkpoint for trial in RunDirectory(run).get_trials()]
    result = rankcut.resume(run)
    winner, baseline = result.winner, result.baseline
    assert [trial.checkpoint for trial in result.trials] == expected_checkpoints
    assert (winner.number, winner.imgsz) == (1, IMAGE_SIZE)
    assert winner.divergence > 0
    assert winner.flops / baseline.flops == pytest.approx(winner.cost)
    assert result.confirmed.before.flops == baseline.flops

    next_winner = rankcut.resume(run, budget="flops=0.4").winner
    assert next_winner.parent == 1
    assert next_winner.cost <= 0.4


def test_format_2_run_accepts_new_budget_in_bytes(unpack_run):
    run = unpack_run(2)
    assert RunDirectory(run).read_settings()["budget"] == "flops=0.5"
    model_path = run / "best/model.pt"
    limit_kilobytes = int(0.9 * model_path.stat().st_size / 1000)
    result = rankcut.resume(run, budget=f"size={limit_kilobytes}kB", trials=3)
    assert model_path.stat().st_size == result.confirmed.after.file_bytes <= 1000 * limit_kilobytes


def test_format_3_run_exports_its_validated_file(unpack_run, tmp_path):
    run = unpack_run(3)
    exported_path = rankcut.export(run, tmp_path / "out")
    assert exported_path.read_bytes() == (run / "best/model_int8.onnx").read_bytes()

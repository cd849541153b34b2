"""A run that was interrupted or corrupted resumes to the same trials, and repeats little work."""

import errno
import json
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import yaml

import rankcut
from rankcut.engine.jobs import TrialJob
from rankcut.errors import InputError
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runs import directory
from rankcut.runs.directory import RunDirectory
from rankcut.search.listener import Listener
from rankcut.space.changes import Change
from rankcut.train import snapshot
from tests.support.cli import CLI_COMMAND, run_cli, to_cli_flags
from tests.support.constants import OPTUNA_SETTINGS, QUICK_SETTINGS, RECIPE
from tests.support.partial_run import copy_until, record_trial_jobs, skip_report

# Timing a model exports it to ONNX, which takes seconds. The shared finished runs cover that.
pytestmark = pytest.mark.usefixtures("fake_timer")

HOLD_LOCK_SCRIPT = """
import sys, filelock
with filelock.FileLock(sys.argv[1]):
    print("locked", flush=True)
    sys.stdin.read()
"""


def list_checkpoints(run):
    return sorted((trial.key, trial.checkpoint) for trial in RunDirectory(run).get_trials())


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def restore_sigint_handler():
    """A child of a background job inherits a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def signal_search(settings, is_ready, signal_number, delay):
    """Signal a search `delay` seconds after `is_ready()`, and return its exit code and stderr."""
    command = [*CLI_COMMAND, "search", *to_cli_flags(settings)]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=restore_sigint_handler,
    ) as process:
        while not is_ready() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(delay)
        process.send_signal(signal_number)
        return process.wait(), process.stderr.read().decode()


def assert_killed_search_matches(expected_run, settings, run):
    """Kill the search in `run` at two random journal lines, and then resume it."""
    journal_path = run / "journal.jsonl"
    rng = random.Random(0)
    kill_points = range(
        count_lines(journal_path) + 1, count_lines(expected_run / "journal.jsonl") - 5
    )
    for line_count in sorted(rng.sample(kill_points, 2)):
        exit_code, _ = signal_search(
            settings | {"out": run},
            lambda line_count=line_count: count_lines(journal_path) >= line_count,
            signal.SIGKILL,
            delay=rng.uniform(0, 0.2),
        )
        assert exit_code == -signal.SIGKILL

    result = rankcut.resume(run)
    assert list_checkpoints(run) == list_checkpoints(expected_run)
    assert result.winner.arch == RunDirectory(expected_run).get_result().winner.arch
    keys = [json.loads(line)["key"] for line in journal_path.read_text().splitlines()]
    assert len(keys) == len(set(keys))


def copy_before_trial(source_run, destination, number):
    trials = RunDirectory(source_run).get_trials()
    copy_until(source_run, destination, f"number {trials[number].key}")
    for trial in trials[number:]:
        (destination / f"trials/{trial.number}.pt").unlink(missing_ok=True)
    return destination


@pytest.fixture(autouse=True)
def without_report(monkeypatch):
    skip_report(monkeypatch)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "path with spaces")


@pytest.fixture
def run_before_last_trial(finished_run, tmp_path):
    return copy_before_trial(finished_run, tmp_path / "run", -1)


@pytest.fixture
def trial_jobs(monkeypatch):
    return record_trial_jobs(monkeypatch)


def test_killed_greedy_search_matches_uninterrupted_one(finished_run, weights, data, tmp_path):
    settings = QUICK_SETTINGS | {"model": weights, "data": data}
    assert_killed_search_matches(finished_run, settings, tmp_path / "run")


def test_killed_optuna_search_matches_uninterrupted_one(optuna_run, weights, data, tmp_path):
    # An Optuna search begins with a greedy one, whose first trials the previous test covers.
    trial_count = len(RunDirectory(optuna_run).get_trials())
    run = copy_before_trial(optuna_run, tmp_path / "run", trial_count // 2)
    settings = OPTUNA_SETTINGS | {"model": weights, "data": data}
    assert_killed_search_matches(optuna_run, settings, run)


def test_distillation_resumes_from_snapshot_unless_corrupt(worker, tmp_path, monkeypatch):
    job = TrialJob(worker.config.baseline, (Change.parse("4=cib"),), range(8))
    expected_network = worker.run_job(job).serialized_network
    assert expected_network

    def interrupt(fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    monkeypatch.setattr(snapshot, "SAVE_INTERVAL_SECONDS", 0)
    job = replace(job, snapshot_path=tmp_path / "snapshot")
    worker.on_progress = interrupt
    with pytest.raises(KeyboardInterrupt):
        worker.run_job(job)

    intact_snapshot = job.snapshot_path.read_bytes()
    for content, expected_step_count in ((intact_snapshot, 3), (intact_snapshot[:-9], 8)):
        job.snapshot_path.write_bytes(content)
        progress_reports = []
        worker.on_progress = progress_reports.append
        assert worker.run_job(job).serialized_network == expected_network
        assert len(progress_reports) == expected_step_count


def test_snapshot_exists_only_during_distillation(run_before_last_trial, finished_run, monkeypatch):
    run = run_before_last_trial

    def list_snapshots():
        return list(run.glob("trials/*.healing"))

    class InterruptingListener(Listener):
        def progress(self, done):
            if list_snapshots():
                raise KeyboardInterrupt

    monkeypatch.setattr(snapshot, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        rankcut.resume(run, listener=InterruptingListener())
    rankcut.resume(run)
    assert list_checkpoints(run) == list_checkpoints(finished_run)
    assert not list_snapshots()


def test_interrupted_baseline_training_repeats_no_epoch(tiny_yaml, data, tmp_path):
    epoch_count = 10
    run, recipe_path = tmp_path / "run", tmp_path / "recipe.yaml"
    recipe_path.write_text(yaml.safe_dump(RECIPE | {"epochs": epoch_count}))
    smallest_search = {"blocks": "depth", "trials": 1, "proxy_epochs": 0, "final_epochs": 0}
    paths = {"model": tiny_yaml, "data": data, "recipe": recipe_path, "out": run}
    marker_path = run / "training/baseline/weights/previous.pt"
    exit_code, stderr = signal_search(
        QUICK_SETTINGS | smallest_search | paths, marker_path.exists, signal.SIGINT, delay=0.2
    )
    assert exit_code == 130
    assert "Traceback" not in stderr
    assert "no baseline yet" in rankcut.report(run).read_text()

    moved_run = run.rename(tmp_path / "moved")
    log_path = moved_run / "training/baseline/results.csv"
    checkpoint_paths = log_path.parent.glob("weights/*.pt")
    saved_epoch_count = max(read_checkpoint(path).epoch + 1 for path in checkpoint_paths)
    logged_line_count = count_lines(log_path)
    rankcut.resume(moved_run)
    new_rows = log_path.read_text().splitlines()[logged_line_count:]
    new_epochs = [int(row.split(",")[0]) for row in new_rows]
    assert new_epochs == list(range(saved_epoch_count + 1, epoch_count + 1))
    assert not run.exists()


def test_trial_is_independent_of_earlier_jobs(worker):
    plan = tuple(map(Change.parse, ["4=cib", "6=hidden:16", "7=psa"]))
    job = TrialJob(worker.config.baseline, plan, range(2))
    first, second = worker.run_job(job), worker.run_job(job)
    assert first.steps == second.steps == 2
    assert first.serialized_network not in (None, worker.config.baseline)
    assert first.serialized_network == second.serialized_network


def test_finished_run_resumes_without_work(run_copy, finished_run, trial_jobs):
    model_path = run_copy / "best/model.pt"
    modification_time = model_path.stat().st_mtime_ns
    result = rankcut.resume(run_copy, time="1h", max_drop=3)
    assert result == RunDirectory(finished_run).get_result()
    assert not trial_jobs
    assert model_path.stat().st_mtime_ns == modification_time


def test_corrupt_journal_line_keeps_trial_numbers(run_copy, finished_run, trial_jobs):
    journal_path = run_copy / "journal.jsonl"
    text = journal_path.read_text()
    journal_path.write_text(text.replace('"value": {"number": 2,', '"value": {"number": 9,', 1))
    result = rankcut.resume(run_copy)
    assert len(trial_jobs) == 1
    expected = [(trial.number, trial.key) for trial in RunDirectory(finished_run).get_trials()]
    assert [(trial.number, trial.key) for trial in result.trials] == expected


def test_corrupt_run_json_falls_back_to_journal(run_copy, tmp_path):
    (run_copy / "run.json").write_text('{"format": 2, "sett')
    exported = read_checkpoint(rankcut.export(run_copy, tmp_path / "out"))
    assert exported.network.arch == RunDirectory(run_copy).get_result().winner.arch


def test_corrupt_checkpoint_repeats_one_trial(run_copy, finished_run, trial_jobs, tmp_path):
    (run_copy / "trials/1.pt").write_bytes(b"not a checkpoint")
    with pytest.raises(InputError, match="is missing or corrupt"):
        rankcut.export(run_copy, tmp_path / "out", trial=1)
    rankcut.resume(run_copy)
    assert len(trial_jobs) == 1
    assert list_checkpoints(run_copy) == list_checkpoints(finished_run)


def test_truncated_journal_line_repeats_one_trial(run_copy, finished_run, trial_jobs):
    journal_path = run_copy / "journal.jsonl"
    text = journal_path.read_text()
    journal_path.write_text(text[: text.rindex('{"key": "trial') + 200])
    assert "unfinished" in rankcut.report(run_copy).read_text()
    rankcut.resume(run_copy)
    assert len(trial_jobs) == 1
    assert list_checkpoints(run_copy) == list_checkpoints(finished_run)


def test_full_disk_repeats_only_current_trial(run_before_last_trial, finished_run, trial_jobs):
    write_atomically = directory.write_atomically

    def fail_for_checkpoints(path, content):
        if path.suffix == ".pt":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(directory, "write_atomically", fail_for_checkpoints)
        with pytest.raises(OSError, match="No space"):
            rankcut.resume(run_before_last_trial)
    rankcut.resume(run_before_last_trial)
    assert list_checkpoints(run_before_last_trial) == list_checkpoints(finished_run)
    assert len(trial_jobs) == 2


def test_run_locked_by_another_process_is_rejected(run_copy):
    command = [sys.executable, "-c", HOLD_LOCK_SCRIPT, run_copy / "run.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_holder:
        assert lock_holder.stdout.readline().strip() == b"locked"
        result = run_cli("resume", run_copy)
    assert result.returncode == 2
    assert "Another process" in result.stderr


def test_changed_inputs_are_named_in_error(run_copy, weights, data, tmp_path):
    original_settings = (run_copy / "run.json").read_bytes()
    changed_data = shutil.copytree(data.parent, tmp_path / "data")
    (changed_data / "labels/val/3.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(InputError, match="the val labels changed"):
        rankcut.resume(run_copy, data=changed_data)
    with pytest.raises(InputError, match="the model changed"):
        rankcut.resume(run_copy, model=run_copy / "best/model.pt")
    with pytest.raises(InputError, match="--seed was 0"):
        rankcut.search(weights, data, out=run_copy, seed=1, **QUICK_SETTINGS)
    assert (run_copy / "run.json").read_bytes() == original_settings

"""Add the measurements that a search needs to stored trials that lack them."""

from dataclasses import replace

from rankcut.cost.profiler import Profiler
from rankcut.engine.worker import Worker
from rankcut.runs.directory import RunDirectory
from rankcut.search.listener import Listener


def measure_missing_divergences(run: RunDirectory, worker: Worker, listener: Listener) -> None:
    """Skip trials whose checkpoint is corrupt: rebuilding a trial also measures it."""
    for trial in run.get_trials():
        if trial.divergence is None and trial.checkpoint and run.is_checkpoint_intact(trial):
            listener.begin(f"Measuring the divergence of trial {trial.number}")
            divergence = worker.scorer.measure_divergence(run.read_serialized_network(trial))
            run.add_trial(replace(trial, divergence=divergence))


def measure_missing_file_sizes(run: RunDirectory, profiler: Profiler) -> None:
    for trial in run.get_trials():
        if not trial.file_bytes:
            run.add_trial(replace(trial, file_bytes=profiler.measure_file_bytes(trial.arch)))

"""Searches on dask workers give the same trials as searches in one process."""

import threading
import time

import distributed
import psutil
import pytest

import rankcut
from rankcut.runs.directory import RunDirectory
from rankcut.search.listener import Listener
from tests.support.constants import OPTUNA_SETTINGS, QUICK_SETTINGS

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
POLL_COUNT = 3000
POLL_INTERVAL_SECONDS = 0.005


class WorkerKiller(Listener):
    """Kills the worker of `cluster` that runs the first trial."""

    def __init__(self, cluster, client):
        self.client = client
        self.pids = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}
        self.has_killed = False
        self.thread = threading.Thread(target=self._kill_busy_worker)

    def begin(self, activity):
        if activity.startswith("Trying") and not self.thread.ident:
            self.thread.start()

    def _kill_busy_worker(self):
        for _ in range(POLL_COUNT):
            for address, tasks in self.client.processing().items():
                if tasks:
                    psutil.Process(self.pids[address]).kill()
                    self.has_killed = True
                    return
            time.sleep(POLL_INTERVAL_SECONDS)


def test_killed_worker_changes_no_checkpoint(weights, data, finished_run, tmp_path):
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with cluster, distributed.Client(cluster) as client:
        killer = WorkerKiller(cluster, client)
        settings = QUICK_SETTINGS | {"cluster": cluster.scheduler_address}
        result = rankcut.search(weights, data, out=tmp_path, listener=killer, **settings)
        killer.thread.join()
    assert killer.has_killed
    expected = [trial.checkpoint for trial in RunDirectory(finished_run).get_trials()]
    assert [trial.checkpoint for trial in result.trials] == expected


def test_worker_count_changes_no_optuna_result(weights, data, optuna_run, tmp_path):
    def collect_digests(result):
        return result.winner.key, sorted((trial.key, trial.checkpoint) for trial in result.trials)

    result = rankcut.search(weights, data, out=tmp_path, workers=2, **OPTUNA_SETTINGS)
    assert collect_digests(result) == collect_digests(RunDirectory(optuna_run).get_result())


def test_cluster_without_workers_raises_input_error(weights, data, tmp_path, monkeypatch):
    monkeypatch.setattr("rankcut.engine.cluster.WORKER_TIMEOUT_SECONDS", 0.2)
    cluster = distributed.LocalCluster(n_workers=0, **LOOPBACK)
    settings = QUICK_SETTINGS | {"cluster": cluster.scheduler_address}
    with cluster, pytest.raises(rankcut.InputError, match="No worker joined"):
        rankcut.search(weights, data, out=tmp_path, **settings)

"""Select where jobs run: in this process, or on dask workers."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from rankcut.config.settings import Settings
from rankcut.device.selection import parse_devices
from rankcut.engine.worker import Job, Worker
from rankcut.errors import InputError


class Executor(Protocol):
    local_worker: Worker  # this process's, for work that is not worth distributing
    is_local: bool  # whether jobs can access the run directory

    def map[T](self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        """Yield the results in the order of `jobs`, regardless of which finishes first."""


@dataclass
class SerialExecutor:
    """Runs jobs in this process, one at a time."""

    local_worker: Worker
    is_local: bool = True

    def map[T](self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        return map(self.local_worker.run_job, jobs)


def needs_cluster(settings: Settings) -> bool:
    """Return whether `settings` ask for dask workers. Raise `InputError` if dask is missing."""
    if not (settings.cluster or settings.workers or len(parse_devices(settings.device)) > 1):
        return False
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise InputError("Workers need dask. Install rankcut with its `cluster` extra.") from None
    return True


@contextlib.contextmanager
def open_executor(settings: Settings, worker: Worker) -> Iterator[Executor]:
    if not needs_cluster(settings):
        yield SerialExecutor(worker)
        return
    from rankcut.engine.cluster import connect_cluster  # dask is an optional dependency

    with connect_cluster(settings, worker) as executor:
        yield executor

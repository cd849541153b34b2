"""Kill a search at seeded random times, resume it, and compare it with an uninterrupted run.

python -m benchmarks.interruptions OUT KILL_COUNT SEARCH_OPTIONS...
"""

import itertools
import random
import subprocess
import sys
import time
from pathlib import Path

from rankcut.runs.directory import RunDirectory


def start_search(run_path: Path, options: list[str]) -> subprocess.Popen:
    command = [Path(sys.executable).with_name("rankcut"), "search", *options, "--out", run_path]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    process.stdout.readline()  # wait for the imports, as a kill during them tests nothing
    return process


def read_outcome(run_path: Path) -> tuple:
    run = RunDirectory.open_existing(run_path)
    return run.get_result().winner.arch, sorted(trial.checkpoint for trial in run.get_trials())


def run_with_kills(run_path: Path, options: list[str], timeouts: list[float]) -> int:
    """Resume until the search ends, and return its exit status. Each kill consumes a timeout."""
    while True:
        process = start_search(run_path, options)
        try:
            process.communicate(timeout=timeouts[-1] if timeouts else None)
            return process.returncode
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            timeouts.pop()


def main(output_directory: Path, kill_count: int, options: list[str]) -> None:
    reference_path = output_directory / "uninterrupted"
    process = start_search(reference_path, options)
    start_time = time.monotonic()
    process.communicate()
    max_timeout = (time.monotonic() - start_time) / 4
    generator = random.Random(0)
    timeouts = [generator.uniform(0, max_timeout) for _ in range(kill_count)]
    for index in itertools.count():
        run_path = output_directory / f"killed-{index}"
        exit_status = run_with_kills(run_path, options, timeouts)
        if exit_status or read_outcome(run_path) != read_outcome(reference_path):
            raise SystemExit(f"{run_path} differs from {reference_path}.")
        print(f"{run_path.name} is identical, after {kill_count - len(timeouts)} kills", flush=True)
        if not timeouts:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

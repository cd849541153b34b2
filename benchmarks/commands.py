"""Time each command on a finished run, its model and its data: python -m benchmarks.commands RUN

The CLI's CPU seconds are those of a whole process. The API's are those of a call, without imports.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rankcut import api
from rankcut.runs.directory import RunDirectory


class Command(NamedTuple):
    arguments: list  # for the CLI
    call: Callable[[], object] | None = None  # the same through the API


def build_commands(run_path: Path, output_directory: Path) -> dict[str, Command]:
    settings = RunDirectory.open_existing(run_path).read_settings()
    model, data, result = settings["model"], settings["data"], run_path / "best/model.pt"
    swaps = ["6=cib", "8=width:64"]
    swap_options = [f"--swap={swap}" for swap in swaps]
    cli_path, api_path = output_directory / "cli", output_directory / "api"
    return {
        "--help": Command(["--help"]),
        "check": Command(["check", data], lambda: api.check(data)),
        "rank": Command(["rank", model], lambda: api.rank(model)),
        "search --dry-run": Command(
            ["search", "--model", model, "--data", data, "--dry-run"],
            lambda: api.dry_run(model, data),
        ),
        "resume": Command(["resume", run_path], lambda: api.resume(run_path)),
        "apply": Command(
            ["apply", model, *swap_options, "--data", data, "--to", cli_path / "apply"],
            lambda: api.apply(model, swaps, api_path / "apply", data=data),
        ),
        "export": Command(
            ["export", run_path, "--format=yolo", "--to", cli_path / "yolo"],
            lambda: api.export(run_path, api_path / "yolo", format="yolo"),
        ),
        "export in INT8": Command(
            ["export", run_path, "--format=onnx", "--precision=int8", "--to", cli_path / "int8"],
            lambda: api.export(run_path, api_path / "int8", format="onnx", precision="int8"),
        ),
        "compare": Command(
            ["compare", model, result, "--data", data], lambda: api.compare(model, result, data)
        ),
        "report": Command(["report", run_path], lambda: api.report(run_path)),
    }


def measure_process(arguments: list) -> float:
    """Return the CPU seconds of a rankcut process. POSIX only."""
    executable = Path(sys.executable).with_name("rankcut")
    process = subprocess.Popen([executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"rankcut {arguments[0]} failed with wait status {status}.")
    return usage.ru_utime + usage.ru_stime


def measure_call(call: Callable[[], object]) -> float:
    """Return the CPU seconds of `call`."""
    start_time = time.process_time()
    call()
    return time.process_time() - start_time


def main(run_path: Path) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        for name, command in build_commands(run_path, Path(output_directory)).items():
            seconds = measure_process(command.arguments)
            api_text = f"; API {measure_call(command.call):.1f} s" if command.call else ""
            print(f"{name}: CLI {seconds:.2f} s{api_text}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

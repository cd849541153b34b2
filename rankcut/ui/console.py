"""The console and its tables. Rich's markup is off, so user text is printed literally."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table

from rankcut.data.dataset import Dataset

NON_TERMINAL_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output instead of exiting, so that a search survives `| head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def create_console() -> Console:
    # Bind the current stream: sys.stdout is redirected to a log while Ultralytics trains.
    return _Console(
        file=sys.stdout,
        markup=False,
        highlight=False,
        emoji=False,
        width=None if sys.stdout.isatty() else NON_TERMINAL_WIDTH,
    )


def print_lines(console: Console, *lines: str) -> None:
    """Print `lines`, wrapping them only on a terminal."""
    for line in lines:
        console.print(line, soft_wrap=not console.is_terminal)


def build_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    return table


def print_dataset(dataset: Dataset, as_json: bool) -> None:
    """Print the result of `rankcut check`. It is not in output.py, which imports torch."""
    summary = dataset.summary()
    if as_json:
        findings = [asdict(finding) for finding in dataset.findings]
        print(json.dumps(summary | {"findings": findings}))
        return
    splits = summary.values()
    rows = [[name, *(split[name] for split in splits)] for name in ("images", "boxes")]
    for name in dataset.names:
        rows.append([f"  {name}", *(split["classes"][name] for split in splits)])
    console = create_console()
    console.print(build_table((f"{dataset.format.upper()} dataset", *summary), rows))
    for finding in dataset.findings:
        console.print(f"{finding.action}: {finding}", soft_wrap=True)

"""An append-only key-value log of finished work, stored as JSON lines.

A resumed run executes the same code as a new one, and reads finished work from the journal.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from rankcut.files import compute_digest


class Journal:
    """Each line holds a key, a value, the value's digest and the elapsed time.

    The last line for a key wins. A corrupt line is skipped, so its work is done again.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        self._previous_seconds = 0.0
        self._open_time = time.monotonic()
        lines = path.read_bytes().splitlines() if path.exists() else []
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if compute_digest(entry["value"]) == entry["digest"]:
                    self.entries[entry["key"]] = entry["value"]
                    self._previous_seconds = entry["seconds"]

    @property
    def elapsed_seconds(self) -> float:
        """The total time of all attempts, excluding work that an interruption lost."""
        return self._previous_seconds + time.monotonic() - self._open_time

    def get[T](self, key: str, value_type: type[T]) -> T | None:
        """Return the value of `key` parsed as `value_type`, or None if there is no value."""
        value = self.entries.get(key)
        return None if value is None else TypeAdapter(value_type).validate_python(value)

    def put(self, key: str, value: object) -> None:
        """Append `value` under `key`, and flush it to disk."""
        json_value = json.loads(to_json(value))
        entry = {
            "key": key,
            "seconds": round(self.elapsed_seconds, 1),
            "digest": compute_digest(json_value),
            "value": json_value,
        }
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            is_last_line_truncated = file.read(1) not in (b"", b"\n")
            separator = b"\n" if is_last_line_truncated else b""
            file.write(separator + json.dumps(entry).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries[key] = json_value

    def get_or_compute[T](self, key: str, value_type: type[T], compute: Callable[[], T]) -> T:
        """Return the value of `key`, first storing the result of `compute` if there is none."""
        if key not in self.entries:
            self.put(key, compute())
        return TypeAdapter(value_type).validate_python(self.entries[key])

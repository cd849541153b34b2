"""Size-limited reads of user files, atomic writes, and content digests."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rankcut.errors import InputError

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 20
MAX_YAML_NODES = 200_000
HEADER_BYTES = 1 << 14


class _StringDateLoader(yaml.SafeLoader):
    """Loads timestamps as strings, because a value such as 2025-03-01 may be a run's name."""


_StringDateLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


@contextlib.contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of `path`, which must be at most `limit` bytes."""
    with _wrap_read_errors(path):
        file_size = path.stat().st_size
        if file_size > limit:
            raise InputError(
                f"{path} is over the limit of {limit >> 20} MiB for this file type: it has "
                f"{file_size:,} bytes. Check the path."
            )
        return path.read_bytes()


def read_header(path: Path) -> bytes:
    """Return the first `HEADER_BYTES` of `path`, which are enough to identify its format."""
    with _wrap_read_errors(path), path.open("rb") as file:
        return file.read(HEADER_BYTES)


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path, limit: int) -> Any:
    try:
        return json.loads(read_text(path, limit))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid json ({error}). Check the file.") from error


def read_yaml(
    path: Path, loader: type[yaml.BaseLoader | yaml.SafeLoader] = _StringDateLoader
) -> dict[str, Any]:
    """Return the mapping in `path`, within the limits on size, depth and node count."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        _validate_yaml_size(path, text)
        content = yaml.load(text, loader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not valid yaml: {cause}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines. Check that it is the right file.")
    return content


def _validate_yaml_size(path: Path, text: str) -> None:
    """Check depth and node count, with aliases expanded, before any object is constructed."""
    node_count = 0
    anchor_node_counts: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # anchor, and node count at its start
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            # An alias inside its own anchor would expand without end.
            anchor_node_counts[event.anchor] = MAX_YAML_NODES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_node_counts[anchor] = node_count - start_count

        if isinstance(event, yaml.AliasEvent):
            node_count += anchor_node_counts.get(event.anchor, 1)
        else:
            node_count += 1
        if len(open_collections) > MAX_YAML_DEPTH or node_count > MAX_YAML_NODES:
            raise InputError(
                f"{path} exceeds the limit of {MAX_YAML_DEPTH} levels or {MAX_YAML_NODES:,} values."
            )


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a temporary file and rename it, so that `path` never holds partial `content`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(path.name + ".partial")
    try:
        with partial_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def to_json_compatible(value: Any) -> Any:
    """Return a copy of `value` with paths, dates and other non-JSON values as strings."""
    return json.loads(json.dumps(value, default=str, skipkeys=True))


def compute_digest(value: object) -> str:
    """Return 16 hex digits of the SHA-256 of `value`, which is bytes or JSON-serializable."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]

"""Parse a file that `torch.save` wrote, without importing or calling anything that it names.

Every global in the pickle becomes a `PickleRecord` subclass, which only stores its arguments and
state. Unlike `weights_only` loading, this accepts any pickle protocol, dill's output and unknown
objects next to the model. `restore.py` then converts the records that rankcut needs.
"""

import io
import pickle
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import torch

from rankcut.errors import InputError
from rankcut.files import read_bytes

MAX_CHECKPOINT_BYTES = 4 << 30
ZIP_SIGNATURE = b"PK\x03\x04"
PICKLE_SIGNATURE = b"\x80"
TRUNCATED_MESSAGE = "The file is truncated or corrupted. Download or copy it again."


class PickleRecord:
    """The result of calling the global `name` with `args`, and what the pickle added to it."""

    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # dill writes these two calls where pickle would write a class's name.
        if re.fullmatch(r"dill\.\w+\._load_type", cls.name):
            return create_record_class(f"builtins.{args[0]}")
        if re.fullmatch(r"dill\.\w+\._create_type", cls.name):
            return create_record_class(f"__main__.{args[1]}")
        record = super().__new__(cls)
        record.args, record.state, record.items = args, {}, {}
        return record

    def __call__(self, *args: Any) -> "PickleRecord":
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.items.update(enumerate(values, len(self.items)))


def create_record_class(name: str) -> type[PickleRecord]:
    # As a builtin it has no source file, which torch's pre-1.6 format would compare and patch.
    return type("Record", (PickleRecord,), {"name": name, "__module__": "builtins"})


class _RecordUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[PickleRecord]:
        return create_record_class(f"{module.replace('__builtin__', 'builtins')}.{name}")


_PICKLE_MODULE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_RecordUnpickler,
    load=lambda file, **options: _RecordUnpickler(file, **options).load(),
)


def read_records(path: Path) -> Any:
    """Return the file's content as built-in values, tensor storages and `PickleRecord`s."""
    content = read_bytes(path, MAX_CHECKPOINT_BYTES)
    _validate_container(content)
    try:
        # torch unpickles with _RecordUnpickler only. Given a buffer, it extracts no tar archive.
        return torch.load(io.BytesIO(content), "cpu", _PICKLE_MODULE, weights_only=False)
    except (EOFError, RuntimeError, pickle.UnpicklingError) as error:
        if "magic number" in str(error):
            raise InputError("The file is a pickle that torch.save did not write.") from error
        raise InputError(TRUNCATED_MESSAGE) from error


def _validate_container(content: bytes) -> None:
    if content.startswith(ZIP_SIGNATURE):
        _validate_archive(content)
    elif not content.strip(b"\0"):
        raise InputError("The file is empty. Download or copy it again.")
    elif content.startswith(b"version https://git-lfs"):
        raise InputError("The file is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    elif content.lstrip().startswith(b"<"):
        raise InputError("The file is a web page, not the weights. Download the raw file.")
    elif not content.startswith(PICKLE_SIGNATURE):
        raise InputError(f"The file is not a PyTorch checkpoint: it starts with {content[:12]!r}.")


def _validate_archive(content: bytes) -> None:
    try:
        entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except zipfile.BadZipFile as error:
        raise InputError(TRUNCATED_MESSAGE) from error
    if sum(entry.file_size for entry in entries) > MAX_CHECKPOINT_BYTES:
        raise InputError(
            f"The uncompressed size exceeds the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB."
        )
    # Search the bytes, as torch's zip reader may list other entries, and would run this format.
    if b"constants.pkl" in content:
        raise InputError("The file is a TorchScript archive. Pass the best.pt that training wrote.")
    if not any(entry.filename.endswith("/data.pkl") for entry in entries):
        raise InputError(
            "The file is a zip archive with no data.pkl. Extract the .pt file from it."
        )

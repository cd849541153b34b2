"""Exclusive write access to a run directory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from rankcut.errors import InputError

SETTINGS_FILE_NAME = "run.json"  # its presence marks a run directory
LOCK_FILE_NAME = "run.lock"
# The files of a search that was killed before it had written its settings.
STARTUP_FILE_NAMES = {LOCK_FILE_NAME, f"{SETTINGS_FILE_NAME}.partial"}


@contextlib.contextmanager
def lock_run_directory(path: Path) -> Iterator[None]:
    """Lock `path`, which must be a run directory, an empty directory or a new one.

    A new directory is removed on exit if no run began in it, so invalid input leaves no files.
    """
    try:
        is_new = not path.exists()
        if not is_new and not _can_hold_run(path):
            raise InputError(
                f"--out must be a run directory or a new or empty directory, but {path} holds "
                "something other than a run."
            )
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / LOCK_FILE_NAME, blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another process has locked {path}. Wait for it to finish, or stop it."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Pass a different --out."
        ) from error
    try:
        yield
    finally:
        lock.release()
        if is_new and not (path / SETTINGS_FILE_NAME).exists():
            (path / LOCK_FILE_NAME).unlink(missing_ok=True)
            path.rmdir()


def _can_hold_run(path: Path) -> bool:
    if not path.is_dir():
        return False
    file_names = {entry.name for entry in path.iterdir()}
    return SETTINGS_FILE_NAME in file_names or file_names <= STARTUP_FILE_NAMES

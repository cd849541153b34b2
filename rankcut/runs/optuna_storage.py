"""A SQLite copy of the Optuna study, for optuna-dashboard."""

import sqlite3
from pathlib import Path

import optuna


def save_study(study: optuna.Study, path: Path) -> None:
    """Write `study` to `path` atomically."""
    partial_path = path.with_name(path.name + ".partial")
    partial_path.unlink(missing_ok=True)
    storage = optuna.storages.RDBStorage(
        "sqlite://", engine_kwargs={"creator": lambda: sqlite3.connect(partial_path)}
    )
    stored_study = optuna.create_study(
        storage=storage, study_name="rankcut", directions=study.directions
    )
    stored_study.add_trials(study.trials)
    storage.engine.dispose()
    partial_path.replace(path)

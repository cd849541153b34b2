"""Read a dataset with the label type that a model's task needs."""

import os
from collections.abc import Sequence
from pathlib import Path

from rankcut.data.class_mapping import align_classes
from rankcut.data.dataset import Dataset
from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from rankcut.model.checkpoint import Checkpoint
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.space.arch import Arch
from rankcut.tasks import TASKS


def read_dataset_for_arch(
    arch: Arch, data: str | os.PathLike[str], detect_near_duplicates: bool = True
) -> Dataset:
    return read_dataset(Path(data), detect_near_duplicates, TASKS[arch.task].label_spec)


def read_dataset_for_models(
    models: Sequence[Checkpoint | ExportedModel], data: str | os.PathLike[str]
) -> Dataset:
    """Read `data` for the task of `models`, with the class indices of the first model."""
    task_names = sorted({model.task for model in models})
    if len(task_names) > 1:
        raise InputError(
            f"The models must have the same task, got different tasks: {' and '.join(task_names)}."
        )
    dataset = read_dataset(Path(data), label_spec=TASKS[task_names[0]].label_spec)
    return align_classes(dataset, models)

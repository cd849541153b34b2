"""Restrict a comparison to the classes that all of its models and the dataset have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rankcut.data.class_mapping import TrainedModel, align_classes
from rankcut.data.class_names import ClassIndex, map_class_indices
from rankcut.data.dataset import Dataset
from rankcut.data.loading import read_dataset
from rankcut.engine.datasets import read_dataset_for_models
from rankcut.errors import InputError
from rankcut.model.checkpoint import Checkpoint
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.tasks import TASKS

UNSCORED = -1


@dataclass(frozen=True)
class _RestrictedModel:
    names: tuple[str, ...]
    train_args: Mapping[str, Any]
    keypoint_count: int | None


def map_classes(names: Sequence[str], scored_names: Sequence[str]) -> list[int]:
    """Return the index in `scored_names` of each of `names`, or `UNSCORED`."""
    indices = map(ClassIndex(scored_names).find_index, names)
    partial_mapping = [UNSCORED if index is None else index for index in indices]
    return map_class_indices(names, scored_names) or partial_mapping


def read_shared_classes(
    models: Sequence[Checkpoint | ExportedModel], data: Path
) -> tuple[Dataset, tuple[str, ...]]:
    """Return the dataset labeled for `models`, and the names of the classes that it excludes."""
    task, first_names = models[0].task, models[0].names
    have_same_classes = all(map_class_indices(model.names, first_names) for model in models)
    have_same_task = all(model.task == task for model in models)
    # The one class name of a `single_cls` model is a placeholder, so it cannot be matched by name.
    has_merged_classes = any(model.train_args.get("single_cls") for model in models)
    if have_same_classes or has_merged_classes or not have_same_task:
        return read_dataset_for_models(models, data), ()
    dataset = read_dataset(data, label_spec=TASKS[task].label_spec)
    all_names = [*(model.names for model in models), dataset.names]
    shared_indices = set(range(len(first_names)))
    for names in all_names:
        shared_indices.intersection_update(map_classes(names, first_names))
    if not shared_indices:
        examples = " against ".join(str(list(names[:3])) for names in all_names)
        raise InputError(
            f"The models and the data have different classes, and none in common: {examples}."
        )
    shared_names = tuple(first_names[index] for index in sorted(shared_indices))
    unshared_names = []
    for names in all_names:
        for name, index in zip(names, map_classes(names, shared_names), strict=True):
            if index == UNSCORED and name not in unshared_names:
                unshared_names.append(name)
    dataset_mapping = np.array(map_classes(dataset.names, shared_names))
    dataset = dataset.remap_classes(shared_names, dataset_mapping)
    restricted_models = [_restrict_model(model, shared_names) for model in models]
    return align_classes(dataset, restricted_models), tuple(unshared_names)


def _restrict_model(model: TrainedModel, shared_names: tuple[str, ...]) -> _RestrictedModel:
    """Renumber `train_args["classes"]`, which holds indices of the model's own classes."""
    train_args = dict(model.train_args)
    trained_indices = train_args.get("classes")
    if trained_indices is not None:
        mapping = np.array(map_classes(model.names, shared_names))
        train_args["classes"] = mapping[np.isin(range(len(mapping)), trained_indices)].tolist()
    return _RestrictedModel(shared_names, train_args, model.keypoint_count)

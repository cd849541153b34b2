"""Map a dataset's classes to a trained model's, honoring `classes` and `single_cls`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rankcut.data.class_names import map_class_indices
from rankcut.data.dataset import Dataset
from rankcut.errors import InputError

SINGLE_CLASS_NAMES = ("item",)  # Ultralytics' class names under `single_cls`


class TrainedModel(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def train_args(self) -> Mapping[str, Any]: ...

    @property
    def keypoint_count(self) -> int | None: ...


def _is_single_class(model: TrainedModel) -> bool:
    return bool(model.train_args.get("single_cls"))


def _has_same_classes(model: TrainedModel, dataset: Dataset) -> bool:
    has_merged_class = _is_single_class(model) and model.names == SINGLE_CLASS_NAMES
    return dataset.has_same_classes(model.names) or has_merged_class


def _has_same_keypoints(model: TrainedModel, dataset: Dataset) -> bool:
    return not dataset.skeleton or model.keypoint_count == dataset.skeleton.count


def is_trained_on(model: TrainedModel, dataset: Dataset, epochs: int | None) -> bool:
    """Return whether `model` has the classes and keypoints of `dataset`, and needs no training.

    The merged class of `single_cls` does not identify a dataset, so for such a model a nonzero
    `epochs` requests fine-tuning.
    """
    if epochs:
        has_same_classes = dataset.has_same_classes(model.names)
    else:
        has_same_classes = _has_same_classes(model, dataset)
    return has_same_classes and _has_same_keypoints(model, dataset)


def _get_trained_class_mask(model: TrainedModel, dataset: Dataset) -> np.ndarray:
    """Return, for each class of `dataset`, whether `model` was trained on its boxes."""
    indices = map_class_indices(dataset.names, model.names) or range(len(dataset.names))
    trained_indices = model.train_args.get("classes")
    return np.isin(indices, indices if trained_indices is None else trained_indices)


def _validate_labels(model: TrainedModel, dataset: Dataset) -> None:
    if not _has_same_classes(model, dataset):
        examples = sorted(set(dataset.names) ^ set(model.names))[:3]
        raise InputError(
            f"The model and the dataset have different classes, such as {examples}. "
            "Pass the dataset that the model was trained on."
        )
    if dataset.skeleton and not _has_same_keypoints(model, dataset):
        raise InputError(
            f"The model predicts {model.keypoint_count} keypoints, and the dataset has "
            f"{dataset.skeleton.count}. Pass the dataset that the model was trained on."
        )


def align_classes(dataset: Dataset, models: Sequence[TrainedModel]) -> Dataset:
    """Keep the labels that all `models` were trained on, with the first model's class indices."""
    for model in models:
        _validate_labels(model, dataset)
    if len(dataset.names) > 1 and len(set(map(_is_single_class, models))) > 1:
        raise InputError(
            "Only some of these models were trained with `single_cls`. "
            "Compare models that have the same setting."
        )
    class_masks = [_get_trained_class_mask(model, dataset) for model in models]
    is_trained_class = np.logical_and.reduce(class_masks)
    if not is_trained_class.any():
        raise InputError(
            "The `classes` that the weights were trained with exclude every class of the dataset. "
            "Pass the dataset that they were trained on."
        )

    reference = models[0]
    if _is_single_class(reference):
        class_map = np.zeros(len(dataset.names), int)
    else:
        class_map = np.array(map_class_indices(dataset.names, reference.names))
    return dataset.remap_classes(reference.names, np.where(is_trained_class, class_map, -1))


def describe_class_match(model: TrainedModel) -> str:
    """Return the reason that `model` needs no training, given that `is_trained_on` is true."""
    settings = ["single_cls"] if _is_single_class(model) else []
    trained_indices = model.train_args.get("classes")
    if trained_indices is not None:
        settings.append(f"classes={trained_indices}")
    if not settings:
        return "its classes match the dataset's"
    setting_list = " and ".join(settings)
    return f"it was trained with {setting_list}, so evaluation and distillation do the same"

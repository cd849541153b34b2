"""Evaluate one side of a comparison, for held-out validation and for `rankcut compare`.

A side consists of one or more seeds of a model. If `class_names` is given, the models' classes are
mapped to those names; otherwise they must be the dataset's classes.
"""

from collections.abc import Sequence

import torch

from rankcut.data.dataset import Sample
from rankcut.data.image_cache import ImageCache
from rankcut.engine.shared_classes import map_classes
from rankcut.measure.ap import APResult
from rankcut.measure.evaluated_model import EvaluatedModel, evaluate_exported_model
from rankcut.measure.inference import evaluate_network
from rankcut.model.checkpoint import Checkpoint
from rankcut.runtimes.exported_model import ExportedModel


def score_checkpoint(
    checkpoint: Checkpoint,
    samples: Sequence[Sample],
    device: torch.device,
    class_names: Sequence[str] | None = None,
) -> APResult:
    # Each image is read once, so none is cached.
    images = ImageCache(samples, checkpoint.imgsz, device, capacity={})
    class_map = _build_class_map(checkpoint.names, class_names)
    return evaluate_network(checkpoint.network.to_device(device), images, class_map)


def evaluate_checkpoints(
    checkpoints: Sequence[Checkpoint],
    samples: Sequence[Sample],
    device: torch.device,
    class_names: Sequence[str] | None = None,
) -> EvaluatedModel:
    scores = [score_checkpoint(seed, samples, device, class_names) for seed in checkpoints]
    return EvaluatedModel.from_checkpoint(checkpoints[0], scores, device)


def evaluate_exports(
    exports: Sequence[ExportedModel],
    samples: Sequence[Sample],
    source: Checkpoint | None,
    class_names: Sequence[str] | None = None,
) -> EvaluatedModel:
    """`source` is the checkpoint that the first of `exports` was converted from, if it is known."""
    scores = [
        evaluate_exported_model(export, samples, _build_class_map(export.names, class_names))
        for export in exports
    ]
    return EvaluatedModel.from_exported_model(exports[0], scores, samples, source)


def _build_class_map(
    model_names: Sequence[str], class_names: Sequence[str] | None
) -> Sequence[int]:
    return () if class_names is None else map_classes(model_names, class_names)

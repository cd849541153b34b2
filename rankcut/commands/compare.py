"""`rankcut compare`: evaluate checkpoints or exports on a dataset's held-out images.

Each of the two sides of a comparison is one or more seeds or folds of a model.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from rankcut.config.settings import round_imgsz
from rankcut.data.dataset import Sample
from rankcut.data.splits import select_comparison_samples
from rankcut.deploy.conversion import compute_input_shape, load_stock_export
from rankcut.engine.model_evaluation import evaluate_checkpoints, evaluate_exports
from rankcut.engine.shared_classes import read_shared_classes
from rankcut.errors import InputError
from rankcut.measure.comparison import Comparison, compare_evaluated_models
from rankcut.measure.evaluated_model import EvaluatedModel
from rankcut.measure.matching import compute_detection_limits
from rankcut.model.checkpoint import Checkpoint, is_yaml, read_checkpoint
from rankcut.runtimes.exported_model import ExportedModel, find_runtime_by_path
from rankcut.runtimes.other_formats import find_other_format

Model = Checkpoint | ExportedModel
SEED_FILE_SIZE_TOLERANCE = 0.02  # relative; metadata and merged constants vary between seeds
CHECKPOINT_HINT = "Pass the .pt that it was exported from."


def read_trained_checkpoint(path: Path) -> Checkpoint:
    if is_yaml(path):
        raise InputError(f"{path} has no weights. Pass a trained .pt file.")
    return read_checkpoint(path)


def read_model(path: Path, imgsz: int | None, threads: int) -> Model:
    """Read a checkpoint or an export. `imgsz` overrides a checkpoint's input size."""
    if path.suffix in (".xml", ".param") and find_runtime_by_path(path.resolve().parent):
        path = path.resolve().parent  # OpenVINO and NCNN exports are directories
    if format := find_other_format(path):
        reason = "can execute code" if format == "torchscript" else "needs another runtime"
        raise InputError(
            f"{path} is a {format} export, which {reason}, so rankcut does not open it. "
            f"{CHECKPOINT_HINT}"
        )
    runtime = find_runtime_by_path(path)
    if not runtime:
        return _read_resized_checkpoint(path, imgsz)
    if runtime.can_execute_code:
        raise InputError(f"{path} can execute code, so rankcut does not open it. {CHECKPOINT_HINT}")
    return _load_export(path, imgsz, threads)


def _read_resized_checkpoint(path: Path, imgsz: int | None) -> Checkpoint:
    checkpoint = read_trained_checkpoint(path)
    image_size = round_imgsz(imgsz or checkpoint.imgsz, checkpoint.network.arch)
    return checkpoint.with_image_size(image_size)


def _load_export(path: Path, imgsz: int | None, threads: int) -> ExportedModel:
    exported = ExportedModel.from_path(path, threads)
    if exported.batch > 1:
        raise InputError(
            f"Models are compared at batch size 1, but {path} has batch size {exported.batch}. "
            "Export it with --batch 1."
        )
    if imgsz and imgsz != max(exported.shape):
        raise InputError(
            f"{path} was exported for {max(exported.shape)} px, but --imgsz is {imgsz}. "
            "Omit --imgsz, or export it again."
        )
    return exported


def compare_models(
    sides: tuple[Sequence[Model], Sequence[Model]],
    data: Path,
    split: str | None,
    device: torch.device,
) -> Comparison:
    """Compare `sides[1]` with `sides[0]`, on the classes that all models and `data` share."""
    for side in sides:
        _validate_seeds(side)
    models = [*sides[0], *sides[1]]
    dataset, unshared_classes = read_shared_classes(models, data)
    samples, split_name = select_comparison_samples(dataset, split)
    first_export = next((model for model in models if isinstance(model, ExportedModel)), None)

    def evaluate_side(side: Sequence[Model]) -> EvaluatedModel:
        checkpoints = [model for model in side if isinstance(model, Checkpoint)]
        if first_export:
            exports = [_ensure_exported(model, first_export, samples) for model in side]
            source = checkpoints[0] if checkpoints else None
            evaluated = evaluate_exports(exports, samples, source, dataset.names)
        else:
            evaluated = evaluate_checkpoints(checkpoints, samples, device, dataset.names)
        return replace(evaluated, names=dataset.names)

    before, after = map(evaluate_side, sides)
    comparison = compare_evaluated_models(before, after, samples, split_name)
    return replace(comparison, unshared_classes=unshared_classes)


def _validate_seeds(side: Sequence[Model]) -> None:
    """Require one architecture: AP is averaged over `side`, but costs are those of `side[0]`."""
    for number, model in enumerate(side[1:], 2):
        if not _have_same_architecture(side[0], model):
            raise InputError(
                f"Models 1 and {number} on one side differ in architecture, input size, format or "
                "precision. A side takes seeds or folds of one model: compare these separately."
            )


def _have_same_architecture(first: Model, second: Model) -> bool:
    if isinstance(first, Checkpoint) and isinstance(second, Checkpoint):
        return first.network.arch == second.network.arch
    if isinstance(first, Checkpoint) or isinstance(second, Checkpoint):
        return False
    layouts = {
        (exported.target, exported.shape, exported.one_to_one, exported.has_nms)
        for exported in (first, second)
    }
    # An export does not record its architecture, so its file size is the proxy.
    return len(layouts) == 1 and math.isclose(
        first.file_bytes, second.file_bytes, rel_tol=SEED_FILE_SIZE_TOLERANCE
    )


def _ensure_exported(
    model: Model, reference: ExportedModel, samples: Sequence[Sample]
) -> ExportedModel:
    """Export a checkpoint in fp32, with the runtime and input proportions of `reference`."""
    if isinstance(model, ExportedModel):
        return model
    height, width = reference.shape
    proportions = (height / max(height, width), width / max(height, width))
    shape = compute_input_shape(model.network.arch, proportions)
    max_detections = compute_detection_limits(samples).per_image
    return load_stock_export(model, reference.target, shape, max_detections)

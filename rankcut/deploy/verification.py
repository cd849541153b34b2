"""Verify each stage of an export: from network to checkpoint and yaml, and on to a runtime."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from ultralytics import YOLO

from rankcut.errors import InputError
from rankcut.measure.exported_outputs import matches_prediction
from rankcut.model.checkpoint import Checkpoint, deserialize_network, serialize_network
from rankcut.model.verification import has_same_outputs
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.runtimes.runtime import NMS_CONFIDENCE, ConversionOptions

# Only a broken export exceeds these. The AP drop of a precision is measured separately.
MAX_RELATIVE_ERRORS = {"fp32": 2e-3, "fp16": 0.1, "int8": 0.5}
MIN_NORM = 0.05  # lower bound of the error's denominator, as scores below it are negligible
MAX_VERIFICATION_IMAGES = 8


def verify_ultralytics_files(source: Checkpoint, yaml_path: Path, checkpoint_path: Path) -> None:
    """Raise `RuntimeError` unless Ultralytics reproduces `source`'s outputs from both files."""
    loaded_model = YOLO(checkpoint_path).model
    rebuilt_model = YOLO(yaml_path, task=source.task).model
    rebuilt_model.load_state_dict(loaded_model.state_dict())
    rebuilt_model.end2end = loaded_model.end2end
    for path, model in ((yaml_path, rebuilt_model), (checkpoint_path, loaded_model)):
        # The round trip rounds the weights to float16, as in the checkpoint.
        network = deserialize_network(serialize_network(source.network))
        matches_decoded = partial(matches_prediction, is_postprocessed=network.branch == "one2one")
        if not has_same_outputs(model.eval(), network, source.imgsz, matches_decoded):
            raise RuntimeError(
                f"{path.name} does not reproduce the model's outputs, so nothing was written."
            )


@torch.no_grad()
def verify_export(
    exported: ExportedModel, checkpoint_path: Path, conversion: ConversionOptions
) -> None:
    """Raise `InputError` unless `exported` reproduces the checkpoint's outputs, up to precision.

    The inputs are the calibration images of `conversion`, or noise if it has none.
    """
    model = YOLO(checkpoint_path).model.float().eval()
    model.model[-1].export = True
    model.model[-1].max_det = conversion.max_detections
    noise = np.random.default_rng(0).random((conversion.batch, 3, *conversion.shape), np.float32)
    pairs_per_image = []
    for images in conversion.calibration_batches[:MAX_VERIFICATION_IMAGES] or [noise]:
        actual = [torch.tensor(output[0], dtype=torch.float32) for output in exported.run(images)]
        expected = [output[0] for output in tree_leaves(model(torch.from_numpy(images[:1])))]
        pairs_per_image.append(_pair_outputs(actual, expected, exported))
    for pairs in zip(*pairs_per_image, strict=True):
        error = _compute_relative_error(pairs)
        if not error <= MAX_RELATIVE_ERRORS[conversion.precision]:  # also true for NaN
            fix = "another --format" if conversion.precision == "fp32" else "a higher --precision"
            raise InputError(
                f"The outputs of {exported.target} differ from the checkpoint's by {error:.1%}, so "
                f"nothing was written. Try {fix}."
            )


def _compute_relative_error(pairs: tuple[tuple[Tensor, Tensor], ...]) -> float:
    """Return the relative L2 error over all (actual, expected) `pairs`."""
    actual, expected = map(torch.stack, zip(*pairs, strict=True))
    return float((actual - expected).norm() / expected.norm().clamp(min=MIN_NORM))


def _pair_outputs(
    actual_outputs: list[Tensor], expected_outputs: list[Tensor], exported: ExportedModel
) -> list[tuple[Tensor, Tensor]]:
    """Return an (actual, expected) pair for each of boxes, scores and task-specific outputs."""
    actual, expected = actual_outputs[0], expected_outputs[0]
    prototype_pairs = list(zip(actual_outputs[1:], expected_outputs[1:], strict=True))
    score_rows = slice(4, 4 + len(exported.names))
    if exported.one_to_one:
        # Detections with nearly equal scores may be in any order, so the top box is searched for.
        nearest_index = torch.cdist(expected[:1, :4], actual[:, :4]).argmin()
        pairs = [(actual[nearest_index, :4], expected[0, :4]), (actual[:, 4], expected[:, 4])]
    elif exported.has_nms:
        # The checkpoint has no NMS, so only the top score is comparable.
        actual_score = actual[0, 4].clamp(min=NMS_CONFIDENCE)
        expected_score = expected[score_rows].max().clamp(min=NMS_CONFIDENCE)
        pairs = [(actual_score, expected_score)]
    else:
        row_ranges = (slice(4), score_rows, slice(score_rows.stop, None))
        pairs = [(actual[rows], expected[rows]) for rows in row_ranges]
    return pairs + prototype_pairs

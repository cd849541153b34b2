"""Parse and verify the outputs of an exported model, in Ultralytics' layout.

The outputs are "postprocessed" if they have one row per detection instead of one column per
anchor. A one-to-one head and an export with embedded NMS produce such outputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rankcut.tasks import TASKS
from rankcut.tasks.outputs import Prediction

SCORE_TOLERANCE = 2e-3
RELATIVE_TOLERANCE = 2e-3  # for the other outputs, as a fraction of their range


class ExportedOutputs(NamedTuple):
    """The outputs for one image, with one row per anchor, or per detection if postprocessed."""

    boxes: Tensor  # axis-aligned, as x1, y1, x2, y2
    scores: Tensor  # one column per class; if postprocessed, the score and the class index
    extras: Tensor
    prototypes: Tensor | None


def parse_outputs(
    outputs: Sequence[Any], task: str, class_count: int, is_postprocessed: bool
) -> ExportedOutputs:
    """Split `outputs`, the arrays or tensors for one image, into their components."""
    main_output, *other_outputs = (torch.as_tensor(output)[0].float() for output in outputs)
    rows = main_output if is_postprocessed else main_output.T
    extras_start = 6 if is_postprocessed else 4 + class_count
    boxes, extras = TASKS[task].parse_exported_boxes(
        rows[:, :4], rows[:, extras_start:], is_postprocessed
    )
    prototypes = other_outputs[0] if other_outputs else None
    return ExportedOutputs(boxes, rows[:, 4:extras_start], extras, prototypes)


def matches_prediction(outputs: Any, expected: Prediction, is_postprocessed: bool) -> bool:
    """Return whether `outputs` for one image equal `expected`, within the tolerances.

    `outputs` come from an Ultralytics model, or from its export without NMS.
    """
    # An Ultralytics model appends its raw head outputs, which are dropped here.
    output_count = 1 if expected.prototypes is None else 2
    class_count = expected.logits.shape[2]
    tensors = tree_leaves(outputs)[:output_count]
    actual = parse_outputs(tensors, expected.task, class_count, is_postprocessed)

    expected_scores = expected.logits[0].sigmoid()
    expected_rows = torch.cat((expected.boxes[0], expected.extras[0].flatten(1)), 1)
    actual_rows = torch.cat((actual.boxes, actual.extras), 1)
    if expected_rows.shape[1] != actual_rows.shape[1]:
        return False
    if (expected.prototypes is None) != (actual.prototypes is None):
        return False

    ranges = expected_rows.abs().amax(0).clamp(min=1)
    ranges[:4] = max(*expected.input_size, float(ranges[:4].max()))
    if is_postprocessed:
        # Only the top-k rows are present, and ties may come in any order.
        top_scores = expected_scores.flatten().topk(len(actual_rows)).values
        score_errors = actual.scores[:, 0] - top_scores
        distances = torch.cdist(actual_rows / ranges, expected_rows / ranges, p=torch.inf)
        relative_errors = [distances.amin(1)]
    else:
        score_errors = actual.scores - expected_scores
        relative_errors = [(actual_rows - expected_rows) / ranges]
    if expected.prototypes is not None and actual.prototypes is not None:
        prototype_range = expected.prototypes.abs().max().clamp(min=1)
        relative_errors.append((actual.prototypes - expected.prototypes[0]) / prototype_range)
    return bool(score_errors.abs().max() <= SCORE_TOLERANCE) and all(
        errors.abs().max() <= RELATIVE_TOLERANCE for errors in relative_errors
    )

"""Select the held-out images on which two models disagree most, to draw in the report."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from rankcut.data.dataset import Sample, subsample_evenly
from rankcut.data.image_cache import ImageCache
from rankcut.data.images import decode_image
from rankcut.measure.ap import DEFAULT_CONFIDENCE
from rankcut.measure.inference import consume_detections, detect_boxes
from rankcut.model.checkpoint import Checkpoint
from rankcut.runs.records import ExampleImage
from rankcut.tasks.outputs import Detections
from rankcut.tasks.task import Polyline, Task

EXAMPLE_COUNT = 4
EXAMPLE_IMAGE_SIZE = 420
MAX_CANDIDATE_IMAGES = 200


def select_examples(
    models: tuple[Checkpoint, Checkpoint], samples: Sequence[Sample], device: torch.device
) -> list[ExampleImage]:
    """Return the `samples` with the largest disagreement between `models`, with detections."""
    samples = subsample_evenly(samples, MAX_CANDIDATE_IMAGES)
    box_streams = []
    for model in models:
        network = model.network.to_device(device)
        images = ImageCache(samples, model.imgsz, device, capacity={})
        box_streams.append(detect_boxes(network, images))
    disagreements = [compute_disagreement(*boxes) for boxes in zip(*box_streams, strict=True)]
    order = np.argsort(np.negative(disagreements), kind="stable")
    selected = [samples[index] for index in order[:EXAMPLE_COUNT]]

    before, after = (_detect_confident(model, selected, device) for model in models)
    task = models[0].network.task
    return [_build_example(task, *image) for image in zip(selected, before, after, strict=True)]


def compute_disagreement(first_rows: np.ndarray, second_rows: np.ndarray) -> float:
    """Return the confidence-weighted fraction of detections that the other model lacks.

    Rows are x1, y1, x2, y2, confidence and class. The result is 0 for equal detections, and
    approaches 1 when none overlap.
    """
    first = torch.from_numpy(first_rows[first_rows[:, 4] >= DEFAULT_CONFIDENCE])
    second = torch.from_numpy(second_rows[second_rows[:, 4] >= DEFAULT_CONFIDENCE])
    is_same_class = first[:, 5:] == second[:, 5]
    ious = box_iou(first[:, :4], second[:, :4]) * is_same_class
    ious = torch.nn.functional.pad(ious, (0, 1, 0, 1))  # amax() needs at least one element
    first_unmatched = first[:, 4] @ (1 - ious[:-1].amax(1))
    second_unmatched = second[:, 4] @ (1 - ious[:, :-1].amax(0))
    # The added 1 keeps a single low-confidence box from scoring as full disagreement.
    total_confidence = first[:, 4].sum() + second[:, 4].sum() + 1
    return float((first_unmatched + second_unmatched) / total_confidence)


def _detect_confident(
    model: Checkpoint, samples: Sequence[Sample], device: torch.device
) -> list[Detections]:
    detections: list[Detections] = consume_detections(
        model.network.to_device(device), ImageCache(samples, model.imgsz, device), list
    )
    return [image.select_rows(image.rows[:, 4] >= DEFAULT_CONFIDENCE) for image in detections]


def _build_example(
    task: Task, sample: Sample, before: Detections, after: Detections
) -> ExampleImage:
    def format_paths(objects: list[list[Polyline]]) -> list[str]:
        return [_format_svg_path(polylines, sample) for polylines in objects]

    def format_detection_paths(detections: Detections) -> list[str]:
        if not task.shape_ops:
            return []
        return format_paths(task.shape_ops.build_polylines(detections, sample))

    label_rows = np.column_stack((sample.boxes, np.ones(len(sample.boxes)), sample.classes))
    return ExampleImage(
        jpeg=_encode_thumbnail(sample),
        before=_normalize_rows(before.rows, sample),
        after=_normalize_rows(after.rows, sample),
        before_paths=format_detection_paths(before),
        after_paths=format_detection_paths(after),
        truth=_normalize_rows(label_rows, sample),
        truth_paths=format_paths(_build_label_polylines(sample)),
    )


def _encode_thumbnail(sample: Sample) -> str:
    """Return the image as a base64 JPEG of at most `EXAMPLE_IMAGE_SIZE` pixels a side."""
    scale = min(EXAMPLE_IMAGE_SIZE / max(sample.width, sample.height), 1)
    width = max(round(sample.width * scale), 1)
    height = max(round(sample.height * scale), 1)
    image = cv2.resize(decode_image(sample.path), (width, height), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", image)
    return base64.b64encode(jpeg.tobytes()).decode()


def _normalize_rows(rows: np.ndarray, sample: Sample) -> list[list[float]]:
    divisors = np.array([sample.width, sample.height, sample.width, sample.height, 1, 1])
    return (rows / divisors).round(3).tolist()


def _build_label_polylines(sample: Sample) -> list[list[Polyline]]:
    """Return each object's closed outline, or the skeleton segments between labeled keypoints."""
    if not sample.skeleton:
        return [[np.vstack((shape.points, shape.points[:1]))] for shape in sample.shapes]
    objects = []
    for shape in sample.shapes:
        segments = [shape.points[list(endpoints)] for endpoints in sample.skeleton.line_segments]
        objects.append([segment for segment in segments if np.isfinite(segment).all()])
    return objects


def _format_svg_path(polylines: list[Polyline], sample: Sample) -> str:
    """Return an SVG path whose coordinates are thousandths of the image's width and height."""
    scaled = (1000 * polyline / (sample.width, sample.height) for polyline in polylines)
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in points) for points in scaled)

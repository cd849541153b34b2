"""Run a network or an exported model on images, with the standard postprocessing for AP."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rankcut.data.image_cache import ImageCache
from rankcut.device.memory import is_out_of_memory
from rankcut.measure.ap import APResult, compute_task_ap
from rankcut.measure.exported_outputs import parse_outputs
from rankcut.measure.matching import COCO_DETECTION_LIMITS, compute_detection_limits
from rankcut.model.network import Network
from rankcut.runtimes.runtime import NMS_IOU
from rankcut.tasks import TASKS
from rankcut.tasks.outputs import Detections
from rankcut.tasks.task import Task

EVALUATION_CONFIDENCE = 0.001
MAX_CANDIDATES = 30_000  # per image, before NMS
# Input pixels per batch, by device type. A CPU is fastest when a batch fits in its caches.
BATCH_PIXELS = {"cpu": 16 * 160**2, "cuda": 32 * 640**2, "mps": 8 * 640**2}


def evaluate_network(
    network: Network, image_cache: ImageCache, class_map: Sequence[int] = ()
) -> APResult:
    """Compute the AP of `network` on the images of `image_cache`.

    `class_map` has the dataset's index for each class of `network`, if the indices differ.
    Detections of a class that maps to -1 are discarded.
    """

    def score_detections(detections: Iterable[Detections]) -> APResult:
        class_count = network.arch.class_count
        return _compute_mapped_ap(network.task, image_cache, detections, class_count, class_map)

    return consume_detections(network, image_cache, score_detections)


def evaluate_exported(
    run_model: Callable[[Tensor], Sequence[np.ndarray]],
    image_cache: ImageCache,
    task: str,
    class_count: int,
    is_postprocessed: bool,
    class_map: Sequence[int] = (),
) -> APResult:
    """Compute the AP of an exported model, calling `run_model` on one image at a time.

    `is_postprocessed` is as in `parse_outputs`, and `class_map` as in `evaluate_network`.
    """
    max_detections = compute_detection_limits(image_cache.samples).per_image

    def detect_objects(image_index: int) -> Detections:
        outputs = run_model(image_cache.get_images(np.array([image_index])).cpu().contiguous())
        rows = postprocess_outputs(
            outputs, task, class_count, is_postprocessed, max_detections=max_detections
        )
        prototypes = outputs[1][0] if len(outputs) > 1 else None
        return _build_detections(rows, prototypes, image_cache, image_index)

    detections = map(detect_objects, range(len(image_cache)))
    return _compute_mapped_ap(TASKS[task], image_cache, detections, class_count, class_map)


def postprocess_outputs(
    outputs: Sequence[np.ndarray],
    task: str,
    class_count: int,
    is_postprocessed: bool,
    confidence: float = EVALUATION_CONFIDENCE,
    max_detections: int = COCO_DETECTION_LIMITS.per_image,
) -> np.ndarray:
    """Convert an exported model's `outputs` for one image to detections, in input pixels.

    Each row has x1, y1, x2, y2, the score, the class and the task's extras.
    """
    boxes, scores, extras, _ = parse_outputs(outputs[:1], task, class_count, is_postprocessed)
    if is_postprocessed:
        rows = torch.cat((boxes, scores, extras), 1)
        return rows[scores[:, 0] > confidence][:max_detections].double().numpy()
    [detection_rows] = _select_detections(
        boxes[None], scores[None], extras[None], max_detections, TASKS[task], confidence
    )
    return detection_rows


def detect_boxes(network: Network, image_cache: ImageCache) -> list[np.ndarray]:
    """Return `Detections.rows` for each image."""
    return consume_detections(
        network, image_cache, lambda detections: [image.rows for image in detections]
    )


def consume_detections[T](
    network: Network, image_cache: ImageCache, consumer: Callable[[Iterator[Detections]], T]
) -> T:
    """Call `consumer` with a lazy iterator of each image's detections, because masks are large.

    After an out-of-memory error, `consumer` is called again with half the batch size.
    """
    fused_network = network.copy_fused()
    batch_size = max(BATCH_PIXELS[image_cache.device.type] // image_cache.imgsz**2, 1)
    while batch_size > 1:
        try:
            return consumer(_iterate_detections(fused_network, image_cache, batch_size))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        batch_size //= 2
    return consumer(_iterate_detections(fused_network, image_cache, 1))


@torch.no_grad()
def _iterate_detections(
    network: Network, image_cache: ImageCache, batch_size: int
) -> Iterator[Detections]:
    max_detections = compute_detection_limits(image_cache.samples).per_image
    nms_task = network.task if network.branch == "one2many" else None
    for image_indices in image_cache.iterate_index_batches(batch_size):
        with _disable_tf32():
            prediction = network(image_cache.get_images(image_indices))
        batch_rows = _select_detections(
            prediction.boxes,
            prediction.logits.sigmoid(),
            prediction.extras.flatten(2),
            max_detections,
            nms_task,
        )
        batch_prototypes = None
        if prediction.prototypes is not None:
            batch_prototypes = prediction.prototypes.cpu().contiguous().numpy()
        for position, image_index in enumerate(image_indices):
            prototypes = None if batch_prototypes is None else batch_prototypes[position]
            yield _build_detections(batch_rows[position], prototypes, image_cache, image_index)


def _build_detections(
    rows: np.ndarray, prototypes: np.ndarray | None, image_cache: ImageCache, image_index: int
) -> Detections:
    return Detections(
        rows=np.hstack((image_cache.unletterbox_boxes(image_index, rows[:, :4]), rows[:, 4:6])),
        extras=rows[:, 6:],
        prototypes=prototypes,
        scale=image_cache.scales[image_index],
        offset=image_cache.offsets[image_index],
        input_size=image_cache.shape[::-1],
    )


def _compute_mapped_ap(
    task: Task,
    image_cache: ImageCache,
    detections: Iterable[Detections],
    class_count: int,
    class_map: Sequence[int],
) -> APResult:
    def remap_classes(image: Detections) -> Detections:
        image.rows[:, 5] = np.take(class_map, image.rows[:, 5].astype(int))
        return image.select_rows(image.rows[:, 5] >= 0)

    if class_map:
        detections = map(remap_classes, detections)
        class_count = max(class_map) + 1
    return compute_task_ap(task, image_cache.samples, detections, class_count)


@contextlib.contextmanager
def _disable_tf32() -> Iterator[None]:
    """Run cuDNN convolutions in IEEE float32.

    `cudnn.flags` is not usable: it raises in a process that has set `fp32_precision`.
    """
    conv_backend = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous_precision = conv_backend.fp32_precision
    conv_backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        conv_backend.fp32_precision = previous_precision


def _select_detections(
    boxes: Tensor,
    scores: Tensor,
    extras: Tensor,
    max_detections: int,
    nms_task: Task | None,
    confidence: float = EVALUATION_CONFIDENCE,
) -> list[np.ndarray]:
    """Return each image's detection rows after multi-label NMS, with one top-k per batch.

    `nms_task` provides the NMS function. It is None for an NMS-free head.
    """
    class_count = scores.shape[2]
    flat_scores = scores.flatten(1)
    max_candidates = MAX_CANDIDATES if nms_task else max_detections
    candidate_counts = (flat_scores > confidence).sum(1).clamp(max=max_candidates).tolist()
    top_scores, flat_indices = flat_scores.topk(max(candidate_counts))
    anchors, classes = flat_indices // class_count, flat_indices % class_count
    top_boxes = boxes.gather(1, anchors[..., None].expand(-1, -1, 4))
    candidates = torch.cat((top_boxes, top_scores[..., None], classes[..., None]), 2).cpu()
    images = zip(candidates, anchors.cpu(), extras.cpu(), candidate_counts, strict=True)
    return [
        _apply_nms(rows[:count], image_anchors[:count], image_extras, max_detections, nms_task)
        for rows, image_anchors, image_extras, count in images
    ]


def _apply_nms(
    rows: Tensor, anchors: Tensor, extras: Tensor, max_detections: int, task: Task | None
) -> np.ndarray:
    """Apply NMS to a growing prefix of the sorted `rows`, until `max_detections` remain.

    Only a higher-scoring box can suppress another, so the result equals NMS on all rows.
    """
    prefix_length = 3 * max_detections
    while True:
        prefix = torch.cat((rows[:prefix_length], extras[anchors[:prefix_length]]), 1).double()
        kept = prefix[task.apply_nms(prefix[:, :6], prefix[:, 6:], NMS_IOU)] if task else prefix
        if len(kept) >= max_detections or prefix_length >= len(rows):
            return kept[:max_detections].numpy()
        prefix_length *= 2

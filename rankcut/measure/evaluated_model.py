"""One model in a comparison: a checkpoint, or an exported model in its runtime."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import torch
from ultralytics.data.augment import LetterBox

from rankcut.data.dataset import Sample, subsample_evenly
from rankcut.data.image_cache import ImageCache
from rankcut.data.images import decode_image
from rankcut.device.memory import CPU
from rankcut.measure import latency
from rankcut.measure.ap import DEFAULT_CONFIDENCE, APResult
from rankcut.measure.complexity import Complexity, compute_complexity
from rankcut.measure.inference import evaluate_exported, postprocess_outputs
from rankcut.measure.latency import Timer
from rankcut.model.checkpoint import Checkpoint, serialize_checkpoint
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.runtimes.runtime import InputShape

HEAD_NAMES = {"one2one": "one-to-one", "one2many": "one-to-many"}
END_TO_END_IMAGE_COUNT = 5


@dataclass(frozen=True)
class DeploymentInfo:
    file: str  # the file name
    runtime: str
    precision: str
    shape: InputShape
    has_nms: bool


@dataclass(frozen=True, eq=False)
class EvaluatedModel:
    """A model's scores, with the metadata and timers that a comparison needs."""

    task: str
    names: tuple[str, ...]
    scores: Sequence[APResult]  # one per seed or fold; the other fields describe the first
    imgsz: int
    complexity: Complexity | None
    file_bytes: int
    head: str | None
    timer: Timer
    timing_method: str
    deployed: DeploymentInfo | None = None
    end_to_end_timer: Timer | None = None

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, scores: Sequence[APResult], device: torch.device
    ) -> Self:
        arch = checkpoint.network.arch
        # Must precede `describe_method`: this call determines whether CUDA graphs work.
        timer = latency.create_arch_timer(arch, device)
        return cls(
            task=arch.task,
            names=checkpoint.names,
            scores=scores,
            imgsz=checkpoint.imgsz,
            complexity=compute_complexity(arch),
            file_bytes=len(serialize_checkpoint(checkpoint)),
            head=_get_head_name(checkpoint),
            timer=timer,
            timing_method=latency.describe_method(device),
        )

    @classmethod
    def from_exported_model(
        cls,
        model: ExportedModel,
        scores: Sequence[APResult],
        samples: Sequence[Sample],
        source: Checkpoint | None,
    ) -> Self:
        """Describe `model`. `source` is the checkpoint that it was exported from, if known."""
        runtime_title = model.target.runtime.title
        return cls(
            task=model.task,
            names=model.names,
            scores=scores,
            imgsz=max(model.shape),
            complexity=compute_complexity(source.network.arch) if source else None,
            file_bytes=model.file_bytes,
            head=_get_head_name(source) if source else None,
            timer=latency.create_exported_timer(model),
            timing_method=f"{runtime_title}, {latency.describe_conditions(model.target)}",
            deployed=DeploymentInfo(
                file=model.path.name,
                runtime=runtime_title,
                precision=model.target.precision,
                shape=model.shape,
                has_nms=model.has_nms,
            ),
            end_to_end_timer=_create_end_to_end_timer(model, samples),
        )


def evaluate_exported_model(
    model: ExportedModel, samples: Sequence[Sample], class_map: Sequence[int] = ()
) -> APResult:
    image_cache = ImageCache(samples, max(model.shape), CPU, capacity={}, shape=model.shape)
    return evaluate_exported(
        lambda images: model.run(images.numpy()),
        image_cache,
        model.task,
        len(model.names),
        model.is_postprocessed,
        class_map=class_map,
    )


def _get_head_name(checkpoint: Checkpoint) -> str | None:
    network = checkpoint.network
    return HEAD_NAMES[network.branch] if len(network.branches) > 1 else None


def _create_end_to_end_timer(model: ExportedModel, samples: Sequence[Sample]) -> Timer:
    """Return a timer of preprocessing, inference and postprocessing on decoded images."""
    timed_samples = subsample_evenly(samples, END_TO_END_IMAGE_COUNT)
    frames = itertools.cycle([decode_image(sample.path) for sample in timed_samples])
    letterbox = LetterBox(model.shape)

    def predict_next_frame() -> None:
        images = cv2.dnn.blobFromImage(letterbox(image=next(frames)), 1 / 255, swapRB=True)
        outputs = model.run(images)
        postprocess_outputs(
            outputs, model.task, len(model.names), model.is_postprocessed, DEFAULT_CONFIDENCE
        )

    return latency.create_timer(predict_next_frame, model.target)

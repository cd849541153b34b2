"""Baseline training with Ultralytics' trainer on rankcut's samples, resumable at any epoch."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._pytree import tree_map
from ultralytics.data import YOLODataset, build
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.ops import xyxy2xywhn

from rankcut.data.dataset import Sample
from rankcut.data.image_cache import estimate_cache_bytes
from rankcut.data.splits import DataSplits
from rankcut.device.memory import CPU, get_free_memory, is_out_of_memory
from rankcut.device.selection import autocast
from rankcut.errors import InputError
from rankcut.files import write_atomically
from rankcut.model.checkpoint import Checkpoint, read_checkpoint, serialize_checkpoint
from rankcut.space.arch import Arch
from rankcut.space.yaml_export import to_yaml
from rankcut.tasks import TASKS
from rankcut.tasks.task import Task
from rankcut.train.loop import ProgressCallback


class _SampleDataset(YOLODataset):
    """A dataset that skips Ultralytics' scan, which writes label caches and rewrites images."""

    def __init__(self, samples: list[Sample], **kwargs: Any) -> None:
        self.samples = samples
        super().__init__(**kwargs)

    def get_img_files(self, img_path: object) -> list[str]:
        sample_count = self.fraction  # an int is already a count
        if not isinstance(self.fraction, int):
            sample_count = max(round(len(self.samples) * self.fraction), 1)
        self.samples = self.samples[:sample_count]
        return [str(sample.path) for sample in self.samples]

    def get_labels(self) -> list[dict[str, Any]]:
        return [_build_label(sample) for sample in self.samples]

    def check_cache_ram(self, *args: Any, **kwargs: Any) -> bool:
        """Also check this process's memory limit. Ultralytics checks only the machine's memory."""
        if 2 * estimate_cache_bytes(len(self.samples), self.imgsz) > get_free_memory(CPU):
            self.cache = None
            return False
        return super().check_cache_ram(*args, **kwargs)

    def load_image(self, i: int, *args: Any, **kwargs: Any) -> Any:
        self.npy_files[i] = None  # otherwise an adjacent .npy file is read instead of the image
        return super().load_image(i, *args, **kwargs)


def _build_label(sample: Sample) -> dict[str, Any]:
    """Convert `sample` to Ultralytics' label format, without its crowd regions."""
    boxes = sample.boxes[~sample.crowd].astype(np.float32)
    return {
        "im_file": str(sample.path),
        "shape": (sample.height, sample.width),
        "cls": sample.classes[~sample.crowd, None].astype(np.float32),
        "bboxes": xyxy2xywhn(boxes, sample.width, sample.height),
        **_build_shape_labels(sample),
        "normalized": True,
        "bbox_format": "xywh",
    }


def _build_shape_labels(sample: Sample) -> dict[str, Any]:
    shapes = itertools.compress(sample.shapes, ~sample.crowd)
    points = [(shape.points / (sample.width, sample.height)).astype(np.float32) for shape in shapes]
    if not sample.skeleton:
        return {"segments": points, "keypoints": None}
    coordinates = np.array(points, np.float32).reshape(-1, sample.skeleton.count, 2)
    is_visible = np.isfinite(coordinates[..., :1])
    keypoints = np.concatenate((np.nan_to_num(coordinates), is_visible), 2)
    return {"segments": [], "keypoints": keypoints}


class _TrainerMixin(DetectionTrainer):
    """A mixin that precedes a task's trainer class, which also derives from `DetectionTrainer`."""

    def __init__(
        self, splits: DataSplits, class_names: tuple[str, ...], overrides: dict[str, Any]
    ) -> None:
        self.data_splits = splits
        self.class_names = dict(enumerate(class_names))
        super().__init__(overrides=overrides)

    def get_dataset(self) -> dict[str, Any]:
        data = {
            "train": "train",
            "val": "val",
            "names": self.class_names,
            "nc": len(self.class_names),
            "channels": 3,
        }
        if skeleton := self.data_splits.train[0].skeleton:
            data |= {"kpt_shape": list(skeleton.shape), "flip_idx": list(skeleton.flip_indices)}
            data |= {"kpt_oks_sigmas": list(skeleton.custom_sigmas) or None}
        return data

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        samples = getattr(self.data_splits, img_path)  # `get_dataset` passes split names as paths
        with patch.object(build, "YOLODataset", partial(_SampleDataset, samples)):
            return super().build_dataset(img_path, mode, batch)

    def get_model(self, *args: Any, **kwargs: Any) -> Any:
        model = super().get_model(*args, **kwargs)
        return model.to(memory_format=torch.channels_last) if self.device.type == "cpu" else model

    def save_model(self) -> Any:
        """Save atomically, and keep the previous epoch in case `last.pt` is later corrupted."""
        best, last = self.best, self.last
        with patch.multiple(
            self, best=best.with_suffix(".partial"), last=last.with_suffix(".partial")
        ):
            saved = super().save_model()
            if self.best_fitness == self.fitness:
                self.best.replace(best)
            if last.exists():
                last.replace(last.with_stem("previous"))
            self.last.replace(last)
        return saved

    def final_eval(self) -> None:
        """Skip the final validation, because rankcut evaluates the model itself."""


def _compute_mixed_precision_loss(model: Any, batch: dict[str, Any], preds: Any = None) -> Any:
    """Run the network under autocast, and compute the loss in float32.

    This enables bfloat16 on a CPU, where the stock trainer rejects it.
    """
    if preds is None:
        with autocast(batch["img"].device):
            preds = model(batch["img"].contiguous(memory_format=torch.channels_last))
        preds = tree_map(torch.Tensor.float, preds)
    return super(DetectionModel, model).loss(batch, preds)


@dataclass(frozen=True)
class _SavedCheckpoint:
    path: Path
    checkpoint: Checkpoint

    @property
    def is_finished(self) -> bool:
        return bool(self.checkpoint.epoch + 1 >= self.checkpoint.train_args["epochs"])


@dataclass(frozen=True)
class BaselineTrainer:
    splits: DataSplits
    names: tuple[str, ...]
    recipe: dict[str, Any]
    device: torch.device

    def train_model(
        self, start: Arch | Checkpoint, directory: Path, on_progress: ProgressCallback
    ) -> Checkpoint:
        """Train from `start`, or resume the training in `directory`, and return the best epoch."""
        directory = directory.resolve()
        directory.mkdir(parents=True, exist_ok=True)
        last = _find_intact_checkpoint(directory, "last", "previous")
        if not last or not last.is_finished:
            run_settings = {
                "model": str(_write_initial_model(start, directory)),
                "save_dir": str(directory),
                "device": str(self.device),
                "plots": False,
            }
            if last:
                run_settings["resume"] = str(last.path)
            overrides = {"cache": "ram", "deterministic": False} | self.recipe | run_settings
            arch = start if isinstance(start, Arch) else start.network.arch
            self._run_trainer(TASKS[arch.task], overrides, directory, on_progress)
        best = _find_intact_checkpoint(directory, "best", "last")
        if not best:
            raise InputError(
                f"Training produced no usable checkpoint. See {directory / 'output.log'}, "
                "and check the recipe."
            )
        return best.checkpoint

    def _run_trainer(
        self, task: Task, overrides: dict[str, Any], directory: Path, on_progress: ProgressCallback
    ) -> None:
        with contextlib.ExitStack() as stack:
            log = stack.enter_context((directory / "output.log").open("a", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(log))
            if self.device.type == "cpu" and overrides.get("amp", True) not in (False, "fp32"):
                overrides = overrides | {"amp": True}  # the stock trainer rejects "bf16" on a CPU
                stack.enter_context(
                    patch.object(DetectionModel, "loss", _compute_mixed_precision_loss)
                )
            trainer_class = type("Trainer", (_TrainerMixin, task.trainer_class), {})
            trainer = trainer_class(self.splits, self.names, overrides)
            trainer.add_callback(
                "on_model_save", lambda _: on_progress((trainer.epoch + 1) / trainer.epochs)
            )
            try:
                trainer.train()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise InputError(
                    f"Training a batch of {trainer.batch_size} does not fit in the memory of "
                    f"{self.device}. Free memory and resume, or restart with a smaller `batch` "
                    "in a --recipe."
                ) from error


def _write_initial_model(start: Arch | Checkpoint, directory: Path) -> Path:
    if isinstance(start, Arch):
        path = directory / "start.yaml"
        write_atomically(path, to_yaml(start, {}))
    else:
        path = directory / "start.pt"
        write_atomically(path, serialize_checkpoint(start))
    return path


def _find_intact_checkpoint(directory: Path, *names: str) -> _SavedCheckpoint | None:
    """Return the first of the checkpoints `names` that can be read."""
    for name in names:
        path = directory / "weights" / f"{name}.pt"
        with contextlib.suppress(InputError):
            return _SavedCheckpoint(path, read_checkpoint(path))
    return None

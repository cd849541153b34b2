"""Time a distillation step against a step of `YOLO.train()`, each with its data loading."""

import time
from unittest.mock import patch

import torch
from ultralytics import YOLO
from ultralytics.engine.trainer import BaseTrainer

from benchmarks.context import BenchmarkContext
from rankcut.data.augmentation import Augmentation
from rankcut.engine.worker import Worker, WorkerConfig
from rankcut.model.checkpoint import serialize_network
from rankcut.train.distill import BATCH_SIZE
from rankcut.train.loop import TrainingOptions

WARMUP_STEPS, TIMED_STEPS = 56, 112


class StepTimer:
    """Average the wall time of TIMED_STEPS steps that follow WARMUP_STEPS steps."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.step_count = 0
        self.timestamps: list[float] = []

    def record_step(self, *arguments: object) -> None:
        self.step_count += 1
        if self.step_count in (WARMUP_STEPS, WARMUP_STEPS + TIMED_STEPS):
            torch.get_device_module(self.device).synchronize()
            self.timestamps.append(time.perf_counter())

    @property
    def is_finished(self) -> bool:
        return len(self.timestamps) == 2

    @property
    def milliseconds(self) -> float:
        start, end = self.timestamps
        return 1000 * (end - start) / TIMED_STEPS


def time_distillation_step(context: BenchmarkContext, image_size: int) -> float:
    """Return the milliseconds of a step with the teacher, and a student as large as the teacher."""
    baseline = serialize_network(context.baseline.network.with_image_size(image_size))
    augmentation = Augmentation.from_train_args(context.baseline.train_args)
    config = WorkerConfig(context.splits, baseline, image_size, augmentation, stock=False, seed=0)
    worker = Worker(config, context.device)
    timer = StepTimer(context.device)
    options = TrainingOptions(worker.micro_batch_size, timer.record_step)
    student = worker.cache.load_network(baseline)
    worker.cache.distiller.distill(student, range(WARMUP_STEPS + TIMED_STEPS), options)
    return timer.milliseconds


def time_stock_step(context: BenchmarkContext, image_size: int) -> float:
    """Return the milliseconds of a step of Ultralytics' trainer, with images cached in RAM."""
    timer = StepTimer(context.device)

    def record_step(trainer: BaseTrainer) -> None:
        timer.record_step()
        trainer.stop = timer.is_finished

    model = YOLO(context.weights_path)
    model.add_callback("on_train_batch_end", record_step)
    # Ultralytics' own check of mixed precision downloads a model.
    has_amp = context.device.type == "cuda"
    with patch("ultralytics.engine.trainer.check_amp", return_value=has_amp):
        model.train(
            data=context.ultralytics_data,
            save_dir=str(context.output_directory / f"stock-{image_size}"),
            device=str(context.device),
            imgsz=image_size,
            batch=BATCH_SIZE,
            epochs=WARMUP_STEPS + TIMED_STEPS,  # more than the timer needs
            warmup_epochs=0,
            close_mosaic=0,
            cache="ram",
            deterministic=False,
            val=False,
            plots=False,
        )
    return timer.milliseconds

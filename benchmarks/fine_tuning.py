"""Run Ultralytics' trainer for a number of seconds.

Its own `time` setting counts wall time and whole epochs, which is too coarse for a comparison.
"""

import shutil
from collections.abc import Callable

import torch
from torch import nn
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.torch_utils import strip_optimizer

from benchmarks.bfloat16 import enable_bfloat16_training
from benchmarks.context import BenchmarkContext

WARMUP_FRACTION = 0.03
CLOSE_MOSAIC_FRACTION = 0.8  # from here on there is no mosaic, and each epoch is validated
RECIPE = {
    "optimizer": "AdamW",
    "momentum": 0.9,
    "batch": 16,
    "nbs": 16,
    "amp": False,
    "deterministic": False,
    "plots": False,
}
# TimedTrainer's schedule replaces these settings.
DISABLED_SCHEDULE = {
    "epochs": 10**6,
    "time": None,
    "patience": 0,
    "warmup_epochs": 0,
    "close_mosaic": 0,
    "val": False,
    "save": False,
}


class TimedTrainer(DetectionTrainer):
    """Train `model` itself, which the stock trainer would rebuild from its yaml."""

    def __init__(self, model: nn.Module, settings: dict, get_progress: Callable[[], float]) -> None:
        super().__init__(overrides=settings | DISABLED_SCHEDULE)
        self.model = model.to(memory_format=torch.channels_last)
        self.get_progress = get_progress
        self.step_count = 0
        self.add_callback("on_train_epoch_start", TimedTrainer.start_epoch)
        self.add_callback("on_train_batch_start", TimedTrainer.start_step)

    def start_epoch(self) -> None:
        if self.get_progress() >= CLOSE_MOSAIC_FRACTION and not self.args.val:
            self.args.val = self.args.save = True
            self._close_dataloader_mosaic()
            self.train_loader.reset()

    def start_step(self) -> None:
        progress = min(self.get_progress(), 1)
        factor = min(progress / WARMUP_FRACTION, 1 - progress * (1 - self.args.lrf))
        for group in self.optimizer.param_groups:
            group["lr"] = factor * group["initial_lr"]
        self.step_count += 1
        if progress == 1:
            self.stop = self.args.save = True

    def preprocess_batch(self, batch: dict) -> dict:
        batch = super().preprocess_batch(batch)
        return batch | {"img": batch["img"].contiguous(memory_format=torch.channels_last)}

    def final_eval(self) -> None:
        """Skip the second validation of the best epoch."""
        strip_optimizer(self.best)


def fine_tune_model(
    context: BenchmarkContext, name: str, model: nn.Module, seconds: float, **overrides: object
) -> dict:
    """Train with the baseline's augmentation, and return the best epoch on validation."""
    directory = context.output_directory / "training" / name
    shutil.rmtree(directory, ignore_errors=True)
    locations = {
        "model": str(context.weights_path),
        "data": context.ultralytics_data,
        "save_dir": str(directory),
        "device": str(context.device),
    }
    settings = context.recipe | RECIPE | locations | overrides
    start_time = context.clock()
    with enable_bfloat16_training(context.device):
        trainer = TimedTrainer(model, settings, lambda: (context.clock() - start_time) / seconds)
        trainer.train()
    return {
        "checkpoint": str(trainer.best.relative_to(context.output_directory)),
        "steps": trainer.step_count,
        "fitness": 100 * float(trainer.best_fitness),
    }

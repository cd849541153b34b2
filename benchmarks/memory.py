"""Measure peak memory on a Linux CPU in float32, with untrained weights and generated images.

python -m benchmarks.memory search MODEL IMAGE_SIZE FREE_GIGABYTES CALIBRATION_BATCH_COUNT
python -m benchmarks.memory assigner BOX_COUNT IMAGE_SIZE
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from ultralytics.utils.tal import make_anchors

from rankcut.data import demo
from rankcut.data.augmentation import Augmentation
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.device.memory import CPU
from rankcut.device.optimizations import restrict_optimizations
from rankcut.engine.jobs import SensitivityJob
from rankcut.engine.worker import Worker, WorkerConfig
from rankcut.model.checkpoint import build_untrained_network, read_arch, serialize_network
from rankcut.model.guard import guard_ultralytics
from rankcut.space.changes import Change
from rankcut.tasks.outputs import Prediction
from rankcut.train import memory_plan
from rankcut.train.detection_loss import assign_targets
from rankcut.train.loop import TrainingOptions

CHANGES = (Change.parse("3=width:16"), Change.parse("4=hidden:8"))
CLASS_COUNT = 80
STRIDES = (8, 16, 32)
BOX_SIZE = 40


def get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss


@contextmanager
def report_peak_memory(label: str, initial_bytes: int) -> Iterator[None]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    yield
    kilobytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    gigabytes = (1024 * kilobytes - initial_bytes) / 1e9
    print(f"{label}: {gigabytes:.2f} GB more at the peak", flush=True)


def measure_search(
    model: str, image_size: int, free_bytes: float, batch_count: int, directory: Path
) -> None:
    arch = replace(read_arch(model, CLASS_COUNT), imgsz=image_size)
    data_path = demo.write_dataset(directory, {"train": 32, "val": 24, "test": 24})
    splits = assign_splits(read_dataset(data_path))
    baseline = serialize_network(build_untrained_network(arch))
    config = WorkerConfig(splits, baseline, image_size, Augmentation(), stock=False, seed=0)
    with patch.object(memory_plan, "get_free_memory", lambda device: free_bytes):
        worker = Worker(config, CPU)
    initial_bytes = get_resident_bytes()

    with report_peak_memory("Sensitivity estimation", initial_bytes):
        all_batches = worker.cache.calibration_batches  # stays in memory, as in a search
        worker.cache.calibration_batches = all_batches[:batch_count]
        worker.run_job(SensitivityJob(baseline, CHANGES, arch))

    # This is a GPU's micro-batch size. A CPU's is smaller, to stay within its caches.
    batch_size = worker.memory_plan.micro_batch_size
    planned_bytes = memory_plan.estimate_fixed_bytes(arch)
    planned_bytes += batch_size * memory_plan.estimate_bytes_per_image(arch)
    label = f"A step in micro-batches of {batch_size}, planned as {planned_bytes / 1e9:.2f} GB"
    with report_peak_memory(label, initial_bytes):
        student = worker.cache.load_network(baseline)
        worker.cache.distiller.distill(student, range(1), TrainingOptions(batch_size))


def measure_assigner(box_count: int, image_size: int) -> None:
    grids = tuple((stride, image_size // stride, image_size // stride) for stride in STRIDES)
    points, strides = make_anchors([torch.empty(0, 0, *shape) for _, *shape in grids], STRIDES)
    points = points * strides
    boxes = torch.cat((points - 2 * strides, points + 2 * strides), 1)[None]
    logits = torch.randn(1, len(points), CLASS_COUNT)
    prediction = Prediction(logits, torch.empty(0), boxes, points, strides, grids)
    corners = torch.rand(1, box_count, 2) * (image_size - BOX_SIZE)
    classes = torch.randint(CLASS_COUNT, (1, box_count, 1))
    labels = torch.cat((classes, corners, corners + BOX_SIZE), 2)
    label = f"Assigning {box_count} boxes at {image_size} px"
    with report_peak_memory(label, get_resident_bytes()):
        assign_targets(prediction, labels, "one2many")


def main(subcommand: str, *arguments: str) -> None:
    with guard_ultralytics(), restrict_optimizations([], CPU):
        if subcommand == "assigner":
            measure_assigner(*map(int, arguments))
            return
        model, image_size, gigabytes, batch_count = arguments
        with tempfile.TemporaryDirectory() as directory:
            free_bytes = 1e9 * float(gigabytes)
            measure_search(model, int(image_size), free_bytes, int(batch_count), Path(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What all benchmarks share: the baseline, the data, the clock, and a journal for resuming."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
import yaml
from ultralytics.utils.ops import xyxy2xywhn

from rankcut.data.dataset import Sample
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.deploy.conversion import compute_proportions
from rankcut.device.selection import parse_devices
from rankcut.files import write_atomically
from rankcut.measure.complexity import compute_complexity
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runs.journal import Journal
from rankcut.train.recipe import extract_recipe


class BenchmarkContext:
    def __init__(
        self,
        weights_path: Path,
        data_path: Path,
        output_directory: Path,
        device: str | None,
        nano_path: Path | None = None,
    ) -> None:
        """`nano_path` has the pretrained weights of the next smaller official model."""
        self.weights_path = weights_path.resolve()
        self.nano_path = nano_path and nano_path.resolve()
        self.data_path = data_path.resolve()
        self.output_directory = output_directory.resolve()
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self.device = parse_devices(device)[0]
        self.baseline = read_checkpoint(weights_path)
        baseline_arch = replace(self.baseline.network.arch, imgsz=self.baseline.imgsz)
        self.baseline_flops = compute_complexity(baseline_arch).flops
        self.recipe = extract_recipe(self.baseline)
        self.splits = assign_splits(read_dataset(data_path).reorder_classes(self.baseline.names))
        self.proportions = compute_proportions([*self.splits.val, *self.splits.holdout])
        self.journal = Journal(self.output_directory / "journal.jsonl")
        # Other processes add little to the CPU time of one thread.
        self.uses_cpu_time = self.device.type == "cpu" and torch.get_num_threads() == 1
        self.clock = time.process_time if self.uses_cpu_time else time.monotonic

    def measure_once(self, name: str, measure: Callable[[], dict]) -> dict:
        """Return the journaled result of `measure`. Its `seconds` default to its duration."""

        def measure_with_duration() -> dict:
            print(f"Measuring {name}", flush=True)
            start_time = self.clock()
            measurement = measure()
            return {"seconds": self.clock() - start_time} | measurement

        return self.journal.get_or_compute(name, dict, measure_with_duration)

    @cached_property
    def ultralytics_data(self) -> str:
        """The data yaml of a YOLO-format copy with no test split, for Ultralytics to write to."""
        root = self.output_directory / "data"
        yaml_path = root / "data.yaml"
        if not yaml_path.exists():
            _write_split(root, "train", self.splits.train)
            _write_split(root, "val", self.splits.val)
            names = list(self.baseline.names)
            config = {"train": "images/train", "val": "images/val", "names": names}
            write_atomically(yaml_path, yaml.safe_dump(config).encode())
        return str(yaml_path)


def _write_split(root: Path, split: str, samples: list[Sample]) -> None:
    image_directory = root / "images" / split
    label_directory = root / "labels" / split
    image_directory.mkdir(parents=True, exist_ok=True)
    label_directory.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(samples):
        shutil.copyfile(sample.path, image_directory / f"{index}{sample.path.suffix}")
        boxes = xyxy2xywhn(sample.boxes, sample.width, sample.height)
        lines = [
            f"{class_index} {' '.join(map(str, box))}\n"
            for class_index, box in zip(sample.classes, boxes, strict=True)
        ]
        (label_directory / f"{index}.txt").write_text("".join(lines))

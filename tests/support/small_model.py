"""A detector of a few convolutions, for tests in which every operation is slow."""

from dataclasses import replace

import numpy as np
import torch
import yaml
from torch.nn.utils import parameters_to_vector

from rankcut.data.augmentation import Augmentation
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.engine.jobs import TrialJob
from rankcut.engine.worker import WorkerConfig
from rankcut.model.checkpoint import (
    build_untrained_network,
    deserialize_network,
    read_arch,
    serialize_network,
)
from tests.support.constants import CPU

IMGSZ = 32
CONFIG = {
    "nc": 3,
    "reg_max": 4,
    "backbone": [
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 1, "C2f", [32]],
    ],
    "head": [[[3], 1, "Detect", ["nc"]]],
}


def build_small_worker_config(data, directory):
    """Return a `WorkerConfig` whose baseline is the untrained model of `CONFIG`."""
    yaml_path = directory / "small.yaml"
    yaml_path.write_text(yaml.safe_dump(CONFIG))
    torch.manual_seed(0)
    network = build_untrained_network(replace(read_arch(yaml_path), imgsz=IMGSZ))
    splits = assign_splits(read_dataset(data))
    images = ImageCache(splits.train[:16], IMGSZ, CPU).get_images(np.arange(16))
    torch.optim.swa_utils.update_bn([images], network)  # otherwise the activations vanish
    network.model[-1].cv3[0][-1].bias.data.fill_(-3)
    return WorkerConfig(
        splits, serialize_network(network), IMGSZ, Augmentation(), stock=False, seed=0
    )


@torch.no_grad()
def _flatten_parameters(network):
    return parameters_to_vector(network.parameters())


def compute_distillation_update(worker, steps):
    """Return the weight update from distilling a copy of the baseline with one filter zeroed."""
    student = deserialize_network(worker.config.baseline)
    student.model[0].conv.weight.data[0] = 0
    result = worker.run_job(TrialJob(serialize_network(student), steps=range(steps)))
    distilled = deserialize_network(result.serialized_network)
    return _flatten_parameters(distilled) - _flatten_parameters(student)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def relabel_with_rare_class(samples):
    """Return `samples` with class 2 in the first two images, and classes 0 and 1 in the others."""
    return [
        replace(sample, classes=np.full_like(sample.classes, 2 if index < 2 else index % 2))
        for index, sample in enumerate(samples)
    ]

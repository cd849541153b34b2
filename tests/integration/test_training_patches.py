"""One test per patch to Ultralytics' trainer, which fails if the patch has no effect."""

import socket
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from ultralytics.utils import events

import rankcut
from rankcut.data import demo
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.model.guard import guard_ultralytics
from rankcut.space.yaml_config import parse_arch
from rankcut.train import baseline
from tests.support.constants import CPU, RECIPE
from tests.support.models import build_model, create_config


@pytest.fixture(scope="module")
def splits(data):
    return assign_splits(read_dataset(data, detect_near_duplicates=False))


@pytest.fixture
def train_one_epoch(splits, tmp_path):
    """Return a function that trains on copies of a few images, in `tmp_path / "images"`."""
    (tmp_path / "images").mkdir()
    samples = []
    for sample in splits.train[:2]:
        path = tmp_path / "images" / sample.path.name
        path.write_bytes(sample.path.read_bytes())
        samples.append(replace(sample, path=path))

    def train_model(**settings):
        recipe = RECIPE | {"epochs": 1, "mosaic": 0} | settings
        small_splits = replace(splits, train=samples, val=samples)
        trainer = baseline.BaselineTrainer(small_splits, demo.CLASS_NAMES, recipe, CPU)
        arch = parse_arch(create_config(nc=3))
        with guard_ultralytics():
            return trainer.train_model(arch, tmp_path / "run", lambda _: None)

    return train_model


def test_training_reads_only_the_images_and_writes_nothing_beside_them(
    train_one_epoch, tmp_path, monkeypatch
):
    for path in list((tmp_path / "images").iterdir()):
        np.save(path.with_suffix(".npy"), np.zeros((8, 8, 3), np.uint8))
    expected_paths = set((tmp_path / "images").iterdir())
    monkeypatch.setattr(np, "load", load_array := Mock())
    assert train_one_epoch().names == demo.CLASS_NAMES
    load_array.assert_not_called()
    assert set((tmp_path / "images").iterdir()) == expected_paths


@pytest.mark.parametrize(
    ("amp", "expected_dtype"),
    [(True, torch.bfloat16), ("bf16", torch.bfloat16), ("fp32", torch.float32)],
)
def test_cpu_training_precision_follows_amp(amp, expected_dtype, train_one_epoch, monkeypatch):
    monkeypatch.setattr(baseline, "autocast", lambda device: torch.autocast("cpu", torch.bfloat16))
    dtypes = set()

    def record_dtype(module, inputs, output):
        if isinstance(module, nn.Conv2d) and module.training:
            dtypes.add(output.dtype)

    with nn.modules.module.register_module_forward_hook(record_dtype):
        train_one_epoch(amp=amp)
    assert dtypes == {expected_dtype}


def test_interrupted_save_leaves_no_partial_checkpoint(train_one_epoch, tmp_path, monkeypatch):
    save_model = baseline.DetectionTrainer.save_model

    def save_then_interrupt(trainer):
        save_model(trainer)
        raise KeyboardInterrupt

    monkeypatch.setattr(baseline.DetectionTrainer, "save_model", save_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_one_epoch()
    filenames = {path.name for path in (tmp_path / "run/weights").iterdir()}
    assert filenames == {"best.partial", "last.partial"}


def test_training_and_export_use_no_network(train_one_epoch, tmp_path, monkeypatch):
    """With analytics enabled and a Platform key set, as in a user's own Python process."""
    monkeypatch.delenv("YOLO_OFFLINE")
    monkeypatch.setenv("ULTRALYTICS_API_KEY", "test-key")
    monkeypatch.setattr(events.events, "enabled", True)
    network_call = Mock(side_effect=OSError)
    monkeypatch.setattr(socket, "getaddrinfo", network_call)
    monkeypatch.setattr(socket.socket, "connect", network_call)
    monkeypatch.setattr(events, "Thread", network_call)
    train_one_epoch()
    torch.save({"model": build_model()}, tmp_path / "model.pt")
    rankcut.apply(tmp_path / "model.pt", ["2=cib"], tmp_path / "output", format="pt2")
    network_call.assert_not_called()
    assert "ultralytics_platform" not in sys.modules

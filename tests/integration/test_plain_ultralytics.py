"""Results work in a process where rankcut is not installed."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from rankcut.data import demo
from rankcut.deploy.files import write_model
from rankcut.model.checkpoint import Checkpoint, read_arch, read_checkpoint
from rankcut.space.yaml_export import is_trainable_without_rankcut
from tests.support.constants import REPOSITORY_ROOT
from tests.support.models import apply_changes, build_calibrated_network
from tests.support.stock_ultralytics import create_small_yolov8_arch

PLANS = {
    "stock": "2=hidden:8 head=levels:1",
    "custom": "4=dual 6=dual-sum head=box:16 head=levels:1",
}


@pytest.fixture(scope="module")
def directory(data, tmp_path_factory):
    """A directory with one result for each of `PLANS`, after plain_ultralytics.py has run on it."""
    directory = tmp_path_factory.mktemp("results")
    torch.save(torch.rand(1, 3, 64, 96), directory / "image.pt")
    baseline_arch = create_small_yolov8_arch()
    for name, plan in PLANS.items():
        network = build_calibrated_network(apply_changes(baseline_arch, plan))
        checkpoint = Checkpoint(network, demo.CLASS_NAMES, {"imgsz": 64})
        write_model(checkpoint, baseline_arch, directory / name)
    data_yaml = shutil.copytree(data.parent, directory / "data") / data.name
    (directory / "config/Ultralytics").mkdir(parents=True)
    (directory / "config/Ultralytics/Arial.ttf").touch()  # prevents a font download
    script = REPOSITORY_ROOT / "tests/support/plain_ultralytics.py"
    environment = os.environ | {"YOLO_CONFIG_DIR": str(directory / "config")}
    command = [sys.executable, script, directory, data_yaml]
    subprocess.run(command, check=True, cwd=directory, env=environment)
    return directory


@pytest.fixture(scope="module")
def outcomes(directory):
    return json.loads((directory / "outcomes.json").read_text())


@pytest.mark.parametrize("name", PLANS)
def test_result_predicts_validates_and_exports(name, directory, outcomes):
    network = read_checkpoint(directory / name / "model.pt").network
    assert network.arch == apply_changes(create_small_yolov8_arch(), PLANS[name])
    assert network.arch == read_arch(directory / name / "model.yaml")
    expected_scores = network(torch.load(directory / "image.pt")).logits.sigmoid()
    scores = torch.load(directory / name / "output.pt")[:, 4:].mT
    torch.testing.assert_close(scores, expected_scores, rtol=1e-4, atol=0)
    assert outcomes[name]["size"] == [96, 160]


def test_fine_tuning_stock_result_starts_from_all_weights(directory, outcomes):
    initial = read_checkpoint(directory / "stock/model.pt").network
    trained = read_checkpoint(directory / "stock/more/weights/last.pt").network
    assert trained.arch == initial.arch
    assert is_trainable_without_rankcut(initial.arch)
    torch.testing.assert_close(
        list(trained.parameters()), list(initial.parameters()), atol=1e-3, rtol=0
    )
    assert outcomes["stock"]["trained size"] == [72, 136]


def test_fine_tuning_custom_result_reports_required_import(directory, outcomes):
    assert "`import rankcut`" in outcomes["custom"]["stopped"]
    assert not is_trainable_without_rankcut(read_arch(directory / "custom/model.yaml"))

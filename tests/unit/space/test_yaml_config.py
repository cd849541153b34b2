"""Resolving stock model yamls into architectures."""

from dataclasses import replace

import pytest
import torch
import yaml
from torch.utils.flop_counter import FlopCounterMode
from ultralytics.nn.tasks import DetectionModel

from rankcut.measure.complexity import compute_complexity
from rankcut.model.checkpoint import read_arch
from rankcut.model.network import Network
from rankcut.space.yaml_config import parse_arch, serialize_arch
from tests.support.models import NANO_MODELS, get_parameter_shapes

OTHER_DETECTORS = ["yolov8x", "yolov10b", "yolo11m", "yolo26l", "yolo12n", "yolov5n"]


def assert_matches_stock_model(arch, name, image_size):
    model = DetectionModel(name, verbose=False).eval()
    assert get_parameter_shapes(Network(arch)) == get_parameter_shapes(model)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.fuse(verbose=False)(torch.zeros(1, 3, image_size, image_size))
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    assert compute_complexity(arch) == (parameter_count, counter.get_total_flops())


@pytest.mark.parametrize("name", [*NANO_MODELS, *(f"{stem}.yaml" for stem in OTHER_DETECTORS)])
def test_resolved_detector_matches_the_stock_model_at_the_default_size(name):
    assert_matches_stock_model(read_arch(name), name, image_size=640)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("yolov8n-seg.yaml", "segment"),
        ("yolo26n-seg.yaml", "segment"),
        ("yolo11n-pose.yaml", "pose"),
        ("yolo26n-pose.yaml", "pose"),
        ("yolo26n-obb.yaml", "obb"),
        ("yolov9t.yaml", "detect"),
    ],
)
def test_resolved_arch_of_each_task_matches_the_stock_model(name, task):
    arch = read_arch(name)
    assert (arch.task, arch.is_stock) == (task, True)
    assert parse_arch(serialize_arch(arch)) == arch
    sized_arch = parse_arch(serialize_arch(arch) | {"imgsz": 64})
    assert sized_arch == replace(arch, imgsz=64)
    assert_matches_stock_model(sized_arch, name, image_size=64)


def test_scale_key_applies_without_a_scale_in_the_file_name(tmp_path):
    config = DetectionModel("yolo26s.yaml", verbose=False).yaml
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(config))
    assert read_arch(tmp_path / "model.yaml") == read_arch("yolo26s.yaml")

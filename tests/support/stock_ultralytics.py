"""Build and run models with Ultralytics' own code, bypassing rankcut's patches."""

from unittest.mock import patch

import torch
import yaml
from ultralytics.nn import tasks

from rankcut.space.yaml_config import parse_arch
from rankcut.space.yaml_export import to_yaml


def build_with_stock_ultralytics(arch):
    """Build `arch` from its exported yaml, with the unpatched parser and constructor."""
    config = yaml.safe_load(to_yaml(arch, {}))
    with patch.object(tasks, "parse_model", tasks.parse_model.__wrapped__):
        model = tasks.DetectionModel.__new__(tasks.DetectionModel)
        tasks.DetectionModel.__init__.__wrapped__(model, config, verbose=False)
    return model.eval()


@torch.no_grad()
def run_at_odd_sizes(model):
    """Run `model` with test-time augmentation, at odd multiples of its largest stride."""
    stride = int(model.stride.max())
    for height, width in ((3, 3), (5, 11)):
        model(torch.rand(1, 3, height * stride, width * stride), augment=True)


def create_small_yolov8_arch():
    """Return the architecture of yolov8n with all of its rows and levels, but fewer channels."""
    config = tasks.yaml_model_load("yolov8n.yaml")
    return parse_arch(config | {"nc": 3, "reg_max": 4, "scales": {"n": [0.33, 0.125, 512]}})

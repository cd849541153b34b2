"""Untrained models and architecture helpers that tests share."""

from copy import deepcopy

import torch
from ultralytics.nn.tasks import DetectionModel

from rankcut.model.checkpoint import build_untrained_network
from rankcut.space.changes import Change, apply_plan
from rankcut.space.search_space import CHANGE_FAMILIES, SearchSpace

NANO_MODELS = ["yolov8n.yaml", "yolov10n.yaml", "yolo11n.yaml", "yolo26n.yaml"]
FULL_SEARCH_SPACE = SearchSpace(tuple(CHANGE_FAMILIES))
IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
CLASS_NAMES = ("cat", "dog")


def apply_changes(arch, text):
    """Return `arch` after the space-separated changes in `text`."""
    return apply_plan(arch, map(Change.parse, text.split()))


def get_parameter_shapes(module):
    return {name: value.shape for name, value in module.state_dict().items()}


def build_calibrated_network(arch):
    """Return an untrained network whose BatchNorm statistics let a signal reach the head."""
    torch.manual_seed(0)
    network = build_untrained_network(arch).train()
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.weight.data.fill_(0.3)
    with torch.no_grad():
        network.predict_all_branches(torch.rand(8, 3, 64, 64))
    for norm in norms:
        norm.momentum = 0.03
    return network.eval()


def create_config(head=("Detect", ["nc"]), stage=("C2f", [16]), **settings):
    """Return the yaml config of a four-layer model with one detection level."""
    backbone = [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [16, 3, 4]], [-1, 1, *stage]]
    config = {"nc": 2, "reg_max": 4, "backbone": backbone, "head": [[[2], 1, *head]]}
    return deepcopy(config | settings)  # Ultralytics' parser modifies the rows.


def build_model(**settings):
    """Return the Ultralytics model of `create_config(**settings)`, calibrated on `IMAGES`."""
    torch.manual_seed(0)
    model = DetectionModel(create_config(**settings), verbose=False)
    torch.optim.swa_utils.update_bn([IMAGES], model)
    model.names = dict(enumerate(CLASS_NAMES))
    return model.eval()

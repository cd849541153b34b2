"""One test per patch of `patch_ultralytics_tasks`, which fails if the patch has no effect."""

import pytest
import torch
from torch import nn
from ultralytics.nn import modules, tasks

from rankcut.blocks.dual import DualConv
from rankcut.space.parser import Edited
from tests.support.models import build_model, create_config

pytestmark = pytest.mark.quick

DUAL_STAGE = ("rankcut.C2f", [16, {"block": "dual"}])


def test_parser_installs_blocks_with_the_model_activation():
    config = create_config(stage=DUAL_STAGE, activation="nn.ReLU()")
    layers, _ = tasks.parse_model(config, 3, verbose=False)
    module_types = {type(module) for module in layers.modules()}
    assert DualConv in module_types and nn.SiLU not in module_types


def test_built_model_contains_only_stock_classes():
    module_types = {type(module) for module in build_model(stage=DUAL_STAGE, rankcut=1).modules()}
    assert modules.C3 in module_types and DualConv not in module_types


def test_restricted_loader_accepts_block_classes(tmp_path):
    torch.save({"model": build_model(stage=DUAL_STAGE)}, tmp_path / "model.pt")
    safe_globals = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    torch.serialization.add_safe_globals([entry for entry in safe_globals if entry is not DualConv])
    checkpoint, _ = tasks.torch_safe_load(tmp_path / "model.pt", safe_only=True)
    assert any(isinstance(module, DualConv) for module in checkpoint["model"].modules())


def test_format_1_marker_class_loads_from_its_pickled_path(tmp_path):
    assert f"{Edited.__module__}.{Edited.__qualname__}" == "rankcut.space.parser.Edited"
    model = build_model(stage=DUAL_STAGE)
    model.model[2].edited = Edited()
    torch.save({"model": model}, tmp_path / "model.pt")
    checkpoint, _ = tasks.torch_safe_load(tmp_path / "model.pt", safe_only=True)
    assert isinstance(checkpoint["model"].model[2].edited, Edited)

"""Searches with `--config` and with `--activation`."""

import json
import shutil

import yaml
from torch import nn
from typer.testing import CliRunner
from ultralytics import YOLO

import rankcut
from rankcut.cli import app
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runs.directory import RunDirectory
from tests.support.constants import QUICK_SETTINGS


def test_config_file_sets_options_and_stdout_has_only_json(weights, data, tmp_path, fake_timer):
    shutil.copy(weights, tmp_path / "best.pt")
    options = {
        "model": "best.pt",
        "data": str(data),
        "out": "run",
        "trials": 1,
        "max-drop": 9,
        "seed": 5,
        "budget": {"params": "90%"},
        "final_epochs": 0,
        "proxy-epochs": 0,
        "blocks": ["widths"],
    }
    config_path = tmp_path / "search.yaml"
    config_path.write_text(yaml.safe_dump(options))
    arguments = ["search", "--config", str(config_path), "--seed", "0", "--json"]
    result = CliRunner().invoke(app, arguments)
    assert json.loads(result.stdout) == json.loads((tmp_path / "run/result.json").read_text())
    settings = RunDirectory(tmp_path / "run").read_settings()
    assert (settings["seed"], settings["max_drop"], settings["budget"]) == (0, 9, "params=0.9")
    assert result.stderr.count("Rank is the fraction") == 1
    assert result.stderr.count("Each trial is distilled") == 1


def test_version_flag_prints_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"rankcut {rankcut.__version__}\n"


def test_activation_is_replaced_in_every_layer_and_distilled(weights, data, tmp_path, fake_timer):
    settings = QUICK_SETTINGS | {
        "activation": "relu",
        "blocks": "cib-lk",
        "budget": "flops=0.99",
        "trials": 2,
    }
    result = rankcut.search(weights, data, out=tmp_path, **settings)
    best_path = tmp_path / "best/model.pt"
    module_types = {type(module) for module in YOLO(best_path).model.modules()}
    assert nn.ReLU in module_types
    assert nn.SiLU not in module_types
    assert result.trials[1].changes == ("model=relu",)
    assert result.trials[1].ap > 0.6 * result.baseline.ap
    assert read_checkpoint(best_path).network.arch.activation == "nn.ReLU()"

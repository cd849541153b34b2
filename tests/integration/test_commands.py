"""The commands other than search, and the examples in docs/commands.md."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner
from ultralytics import YOLO

import rankcut
from rankcut.cli import app
from rankcut.config.settings import Settings
from rankcut.deploy import files
from rankcut.engine.validation import validate_run
from rankcut.errors import InputError
from rankcut.model.checkpoint import read_checkpoint, serialize_checkpoint
from rankcut.runs.directory import RunDirectory
from tests.support.cli import run_cli
from tests.support.constants import IMAGE_SIZE, REPOSITORY_ROOT


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["search", "--help"]])
def test_help_and_version_do_not_import_torch(arguments):
    script = f"""
import sys
from rankcut.cli import app
app({arguments!r}, standalone_mode=False)
print({{"torch", "ultralytics", "numpy"}} & set(sys.modules))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.endswith("\nset()\n"), process.stderr


def test_json_is_the_only_output_and_ultralytics_settings_are_untouched(weights, data, tmp_path):
    environment = os.environ | {"YOLO_CONFIG_DIR": str(tmp_path)}
    stages = json.loads(run_cli("rank", weights, "--json", env=environment).stdout)["stages"]
    expected = [(1, 2), (2, 4), (3, 6), (4, 10), (5, 13)]
    assert [(stage["stage"], stage["layer"]) for stage in stages] == expected
    summary = json.loads(invoke_cli("check", data, "--json").stdout)
    assert summary["train"]["images"] == 192
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("ultralytics_guard")
def test_resume_keeps_the_image_size_of_the_run(finished_run, tmp_path, monkeypatch):
    run = RunDirectory(shutil.copytree(finished_run, tmp_path / "run"))
    monkeypatch.setattr("rankcut.engine.inputs.round_imgsz", lambda imgsz, arch: 640)
    inputs = validate_run(run, Settings.from_dict(run.read_settings()), may_change_goal=False)
    assert (inputs.imgsz, inputs.recipe["imgsz"]) == (IMAGE_SIZE, IMAGE_SIZE)


def test_export_selects_a_trial_by_number_or_ap_drop(finished_run, tmp_path):
    trials = RunDirectory(finished_run).get_trials()
    path = rankcut.export(finished_run, tmp_path / "first", trial=1)
    assert read_checkpoint(path).network.arch == trials[1].arch

    path = rankcut.export(finished_run, tmp_path / "cheapest", max_drop=100)
    assert read_checkpoint(path).network.arch == min(trials, key=lambda trial: trial.cost).arch
    yaml_text = path.with_name("model.yaml").read_text()
    assert re.search(r"^  - \[.*\] # \d+: width \d+ -> \d+$", yaml_text, re.MULTILINE)


def test_export_states_whether_the_trial_was_validated(finished_run, tmp_path):
    winner = RunDirectory(finished_run).get_result().winner
    output = invoke_cli("export", finished_run, "--to", tmp_path / "winner").output
    assert f"trial {winner.number} (" in output and "validated on 40 test images" in output
    output = invoke_cli("export", finished_run, "--to", tmp_path / "other", "--trial", 0).output
    assert "not validated" in output


def test_export_does_not_write_the_baseline_for_an_unmet_budget(optuna_run, tmp_path):
    run_path = shutil.copytree(optuna_run, tmp_path / "run")
    journal = (run_path / "journal.jsonl").read_text()
    (run_path / "journal.jsonl").write_text(journal[: journal.index('{"key": "number')])
    with pytest.raises(InputError, match="objective yet"):
        rankcut.export(run_path, tmp_path / "unfinished")


def test_export_with_different_outputs_is_not_written(finished_run, tmp_path, monkeypatch):
    def serialize_corrupted(checkpoint):
        network = read_checkpoint(finished_run / "best/model.pt").network
        network.model[0].bn.bias.data += 1
        return serialize_checkpoint(replace(checkpoint, network=network))

    monkeypatch.setattr(files, "serialize_checkpoint", serialize_corrupted)
    with pytest.raises(RuntimeError, match="outputs"):
        rankcut.export(finished_run, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("export_format", ["pt2", "onnx"])
def test_export_with_custom_blocks_and_nms_free_head_runs(export_format, weights, data, tmp_path):
    swaps = ["4=dual", "6=dual-sum", "10=cib-lk", "head=nms-free"]
    path = rankcut.apply(weights, swaps, tmp_path, data=data, format=export_format)
    image_path = data.parent / "images/val/0.png"
    prediction = YOLO(path, task="detect").predict(image_path, imgsz=IMAGE_SIZE, conf=0.1)[0]
    assert len(prediction.boxes) and prediction.names[0] == "disc"


def test_ultralytics_trains_a_result_after_importing_rankcut(weights, data, tmp_path):
    swaps = ["4=cib", "6=dual", "head=box:16", "head=levels:1"]
    model_path = rankcut.apply(weights, swaps, tmp_path)
    data_path = shutil.copytree(data.parent, tmp_path / "data") / "data.yaml"
    script = f"""
import rankcut
from ultralytics import YOLO
YOLO({str(model_path)!r}).train(
    data={str(data_path)!r}, epochs=1, fraction=0.2, optimizer="SGD", lr0=1e-9, warmup_bias_lr=0,
    plots=False, device="cpu", save_dir={str(tmp_path / "training")!r},
)
"""
    (tmp_path / "config/Ultralytics").mkdir(parents=True)
    (tmp_path / "config/Ultralytics/Arial.ttf").touch()  # prevents a font download
    environment = os.environ | {"YOLO_CONFIG_DIR": str(tmp_path / "config")}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)

    before = read_checkpoint(model_path).network
    after = read_checkpoint(tmp_path / "training/weights/last.pt").network
    assert before.arch == after.arch
    for expected, actual in zip(before.parameters(), after.parameters(), strict=True):
        assert torch.allclose(expected, actual, atol=1e-3)


def test_documented_examples_run(weights, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(weights, "best.pt")
    shutil.copytree(data.parent, ".", dirs_exist_ok=True)
    shutil.copy("images/val/0.png", "image.png")
    manual = (REPOSITORY_ROOT / "docs/commands.md").read_text()
    code_blocks = re.findall(r"```(sh|python)\n(.*?)```", manual, re.DOTALL)
    assert {language for language, _ in code_blocks} == {"sh", "python"}
    for language, code in code_blocks:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            arguments = shlex.split(line, comments=True)[1:]
            assert invoke_cli(*arguments).exit_code == 0, line

"""Commands reject invalid settings and unsafe files, and leave existing files unchanged."""

import os
import pickle

import pytest
import torch
import yaml
from ultralytics import YOLO

import rankcut
from rankcut.errors import InputError


def write_modified_yaml(source, path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | changes))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "yolo11n-seg.yaml"}, "polygon"),
        ({"model": "yolo11n-cls.yaml"}, "ends in"),
        ({"blocks": "cob"}, "cob"),
        ({"data": "nowhere"}, "nowhere"),
        ({"budget": "flops=50"}, "fraction"),
        ({"budget": "watts=0.5"}, "flops"),
        ({"time": "soon"}, "30m"),
        ({"strategy": "best"}, "greedy"),
        ({"imgsz": 99999}, "4096"),
        ({"trials": 0}, "--trials"),
        ({"effort": 0}, "--effort"),
        ({"head": "one-to-one"}, "no one-to-one"),
        ({"device": "tpu"}, "tpu"),
        ({"recipe": {"lr": 1}}, "'lr'"),
        ({"recipe": {"cache": "disk"}}, "dataset"),
    ],
)
def test_invalid_setting_is_named_and_creates_no_run(settings, message, weights, data, tmp_path):
    with pytest.raises(InputError, match=message):
        rankcut.search(**{"model": weights, "data": data} | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_existing_files_are_not_overwritten(weights, data, finished_run, tmp_path):
    (tmp_path / "model.pt").write_text("original")
    with pytest.raises(InputError, match="other than a run"):
        rankcut.search(weights, data, out=tmp_path)
    with pytest.raises(InputError, match="exists already"):
        rankcut.export(finished_run, tmp_path)
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"model.pt": "original"}


def test_model_files_cannot_execute_code(tiny_yaml, tmp_path):
    marker = tmp_path / "executed"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({"model": Payload()}, tmp_path / "zip.pt")
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(Payload()))
    expression = f"__import__('os').mkdir('{marker}')"
    write_modified_yaml(tiny_yaml, tmp_path / "act.yaml", activation=expression)
    (tmp_path / "tag.yaml").write_text(f"nc: !!python/object/apply:os.mkdir ['{marker}']")
    for name in ("zip.pt", "bare.pt", "act.yaml", "tag.yaml"):
        with pytest.raises(InputError, match=name):
            rankcut.apply(tmp_path / name, ["2=cib"], tmp_path / "out")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("attribute", "module", "message"),
    [("act", torch.nn.ReLU(), "activation"), ("bn", torch.nn.BatchNorm2d(4), "pruning")],
)
def test_checkpoint_that_differs_from_its_yaml_is_rejected(
    attribute, module, message, weights, tmp_path
):
    model = YOLO(weights).model
    setattr(model.model[0], attribute, module)
    torch.save({"model": model}, tmp_path / "modified.pt")
    with pytest.raises(InputError, match=message):
        rankcut.rank(tmp_path / "modified.pt")


def test_oversized_model_is_rejected(tiny_yaml, tmp_path):
    write_modified_yaml(tiny_yaml, tmp_path / "huge.yaml", width_multiple=900)
    with pytest.raises(InputError, match="limit"):
        rankcut.apply(tmp_path / "huge.yaml", ["2=cib"], tmp_path / "out")


def test_unreachable_budget_is_rejected_before_training(tiny_yaml, data, tmp_path):
    with pytest.raises(InputError, match=r"lowest .* flops=0\.\d+"):
        rankcut.search(tiny_yaml, data, out=tmp_path, imgsz=64, budget="flops=0.1", blocks="cib")
    assert {path.name for path in tmp_path.iterdir()} <= {"run.lock"}


def test_baseline_with_too_low_ap_is_rejected(tiny_yaml, data, tmp_path):
    with pytest.raises(InputError, match="too weak"):
        rankcut.search(tiny_yaml, data, out=tmp_path, imgsz=64, epochs=1, recipe={"fraction": 0.2})

"""Checkpoints, model yamls and recipes in the forms that users provide."""

import datetime
import json
import sys
import types
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import yaml
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.distill_model import DistillationModel

import rankcut
from rankcut.config.parsing import parse_settings
from rankcut.data import demo
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.engine.inputs import read_inputs
from rankcut.errors import InputError
from rankcut.model.checkpoint import read_arch, read_checkpoint, serialize_checkpoint
from rankcut.model.guard import guard_ultralytics
from rankcut.train.baseline import BaselineTrainer
from rankcut.train.recipe import parse_recipe
from tests.support.constants import CPU, IMAGE_SIZE, RECIPE
from tests.support.datasets import write_sample


def read_search_inputs(model, data, fingerprint=None, **settings):
    settings = parse_settings({"model": model, "data": data, "device": "cpu"} | settings)
    with guard_ultralytics():
        return read_inputs(settings, None, fingerprint)


def copy_checkpoint(source, destination, names=demo.CLASS_NAMES, **train_args):
    checkpoint = read_checkpoint(source)
    checkpoint = replace(checkpoint, names=names, train_args=checkpoint.train_args | train_args)
    destination.write_bytes(serialize_checkpoint(checkpoint))
    return destination


def assert_same_scores(path, model):
    image = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE)
    expected = model.eval()(image)[0][:, 4:].mT
    actual = read_checkpoint(path).network(image).logits.sigmoid()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_sppf_without_activation_loads_and_round_trips(weights, tmp_path):
    model = YOLO(weights).model
    model.model[7].cv1.act = torch.nn.Identity()
    torch.save({"model": model}, tmp_path / "original.pt")
    assert_same_scores(tmp_path / "original.pt", model)
    assert_same_scores(copy_checkpoint(tmp_path / "original.pt", tmp_path / "copy.pt"), model)


def test_bare_module_and_distillation_student_load(weights, tmp_path):
    student = YOLO(weights).model
    torch.save(student, tmp_path / "bare.pt")
    assert_same_scores(tmp_path / "bare.pt", student)
    assert read_checkpoint(tmp_path / "bare.pt").imgsz == IMAGE_SIZE

    student.args = get_cfg(overrides={"imgsz": IMAGE_SIZE})
    teacher = YOLO(weights).model
    teacher.model[0].conv.weight.data.neg_()
    torch.save({"ema": DistillationModel(teacher, student)}, tmp_path / "last.pt")
    assert_same_scores(tmp_path / "last.pt", student)


def test_path_with_an_apostrophe_loads_and_trains(weights, data, tmp_path, ultralytics_guard):
    for directory, names in (("Ann's", ("a", "b", "c")), ("Anns", ("x", "y", "z"))):
        (tmp_path / directory).mkdir()
        copy_checkpoint(weights, tmp_path / directory / "best.pt", names)
    checkpoint = read_checkpoint(tmp_path / "Ann's/best.pt")
    assert checkpoint.names == ("a", "b", "c")

    splits = assign_splits(read_dataset(data))
    splits = replace(splits, train=splits.train[:4], val=splits.val[:2])
    trainer = BaselineTrainer(splits, demo.CLASS_NAMES, RECIPE | {"epochs": 1}, CPU)
    trained = trainer.train_model(checkpoint, tmp_path / "Ann's/run", lambda _: None)
    assert trained.names == demo.CLASS_NAMES


def test_state_dict_without_an_architecture_is_rejected(weights, tmp_path):
    state = YOLO(weights).model.state_dict()
    for content in (state, {"model": state}):
        torch.save(content, tmp_path / "state.pt")
        with pytest.raises(InputError, match="only a state dict"):
            read_checkpoint(tmp_path / "state.pt")


def test_custom_layer_class_is_rejected_by_name(weights, tmp_path, monkeypatch):
    model = YOLO(weights).model
    custom_module = types.ModuleType("custom")
    custom_module.Stem = type("Stem", (type(model.model[0]),), {"__module__": "custom"})
    monkeypatch.setitem(sys.modules, "custom", custom_module)
    model.model[0].__class__ = custom_module.Stem
    torch.save({"model": model}, tmp_path / "custom.pt")
    with pytest.raises(InputError, match=r"contains custom\.Stem"):
        read_checkpoint(tmp_path / "custom.pt")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("index", "row", "message"),
    [
        (
            1,
            [[-1, 6], 1, "Concat", [1]],
            r"Layer 9 concatenates layers \[8, 6\], whose strides are \[8, 16\]",
        ),
        (2, [-1, 1, "HGBlock", [8, 32]], "Layer 10 is Ultralytics' HGBlock"),
        (6, [[10, 13], 1, "Detect", ["nc", "anchors"]], "anchor-based"),
    ],
)
def test_unusable_yaml_row_error_names_the_cause(index, row, message, tiny_yaml, tmp_path):
    config = yaml.safe_load(tiny_yaml.read_text())
    config["head"][index] = row
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match=message):
        read_arch(tmp_path / "model.yaml")


@pytest.mark.quick
def test_recipe_of_an_older_ultralytics_is_converted():
    old_recipe = {
        "half": False,
        "v5loader": False,
        "label_smoothing": 0.0,
        "nms": False,
        "multi_scale": True,
        "lr0": "1e-3",
    }
    assert parse_recipe(old_recipe) == {"multi_scale": 0.5, "lr0": 0.001}
    assert parse_recipe({"workspace": "None"}) == {"workspace": None}
    current_recipe = {"nms": False, "optimizer": "adamw"}
    assert parse_recipe(dict(current_recipe)) == current_recipe
    with pytest.raises(InputError, match=r"'AdamV' is unknown.*AdamW"):
        parse_recipe({"optimizer": "AdamV"})


@pytest.mark.quick
def test_date_in_a_recipe_is_read_as_a_string(tmp_path):
    recipe_path = tmp_path / "args.yaml"
    recipe_path.write_text("name: 2025-03-01\nproject: 2025-13-45\n")
    recipe_dict = {"name": datetime.date(2025, 3, 1), "project": "2025-13-45"}
    for recipe in (recipe_path, recipe_dict):
        serialized = json.dumps(asdict(parse_settings({"demo": True, "recipe": recipe})))
        assert json.loads(serialized)["recipe"] == {"name": "2025-03-01", "project": "2025-13-45"}


@pytest.mark.parametrize(("seed", "recipe_seed", "expected"), [(1, 0, 1), (0, 7, 7), (2, 7, 2)])
def test_nonzero_seed_option_overrides_the_recipe(seed, recipe_seed, expected, tiny_yaml, data):
    inputs = read_search_inputs(tiny_yaml, data, seed=seed, recipe={"seed": recipe_seed})
    assert inputs.recipe["seed"] == expected


def test_weights_trained_on_a_class_subset_are_evaluated_on_it(weights, data, tmp_path):
    subset_weights = copy_checkpoint(weights, tmp_path / "subset.pt", classes=[0, 2])
    box_counts = read_dataset(data).summary()["train"]["classes"]
    inputs = read_search_inputs(subset_weights, data)
    assert inputs.is_trained
    assert "classes=[0, 2]" in inputs.origin
    assert "classes" not in inputs.recipe
    assert inputs.dataset.summary()["train"]["classes"] == box_counts | {"square": 0}

    comparison = rankcut.compare(weights, subset_weights, data, device="cpu")
    assert list(comparison.class_gain) == ["disc", "triangle"]
    assert comparison.gain.value == 0


def test_single_cls_weights_are_evaluated_on_merged_classes(weights, tiny_yaml, data, tmp_path):
    (tmp_path / "single.yaml").write_text(tiny_yaml.read_text().replace("nc: 3", "nc: 1"))
    model = YOLO(tmp_path / "single.yaml").model
    model.names = {0: "item"}
    single_class_weights = tmp_path / "single.pt"
    train_args = {"single_cls": True, "classes": [1, 2]}
    torch.save({"model": model, "train_args": train_args}, single_class_weights)

    box_counts = read_dataset(data).summary()["val"]["classes"]
    merged_count = box_counts["square"] + box_counts["triangle"]
    inputs = read_search_inputs(single_class_weights, data)
    assert inputs.is_trained
    assert inputs.dataset.summary()["val"]["classes"] == {"item": merged_count}
    assert not read_search_inputs(single_class_weights, data, epochs=3).is_trained
    with pytest.raises(InputError, match="single_cls"):
        rankcut.compare(weights, single_class_weights, data, device="cpu")


def test_run_recorded_without_near_duplicate_detection_keeps_its_splits(tiny_yaml, tmp_path):
    for index in range(300):
        pixels = np.random.RandomState(index // 2).randint(0, 200, (32, 32, 3)) + index % 2
        write_sample(tmp_path, "train", f"{index}", pixels.astype(np.uint8))
    data = tmp_path / "data.yaml"
    data.write_text("train: train/images\nnames: [a]\n")
    fingerprint = read_search_inputs(tiny_yaml, data).compute_fingerprint()
    assert read_search_inputs(tiny_yaml, data, fingerprint).compute_fingerprint() == fingerprint

    old_inputs = read_search_inputs(tiny_yaml, data, fingerprint={})
    old_fingerprint = old_inputs.compute_fingerprint()
    assert old_fingerprint.keys() ^ fingerprint.keys() == {"near-copies"}
    # These are the values that the first release computed for this dataset.
    assert old_fingerprint["val images"] == "a92178d8f0360c7b"
    holdout_stems = [sample.path.stem for sample in old_inputs.splits.holdout[:4]]
    assert holdout_stems == ["126", "133", "142", "143"]

"""Settings and recipes, from the API's arguments to a search's inputs."""

from dataclasses import asdict

import pytest
import torch

from rankcut.config.parsing import parse_resume_settings, parse_settings
from rankcut.engine.inputs import read_inputs
from rankcut.errors import InputError
from rankcut.train.recipe import parse_recipe
from tests.support.models import build_model


@pytest.mark.quick
def test_resume_replaces_exclusive_settings_and_keeps_the_metric():
    stored = asdict(parse_settings({"demo": True, "budget": "params=0.5", "workers": 2}))
    settings = parse_resume_settings(stored, {"max_drop": 1, "cluster": "scheduler:8786"})
    assert (settings.budget, settings.workers, settings.metric) == (None, None, "params")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [({"seed": 1}, "cannot change 'seed'"), ({"max_drop": 1, "budget": "flops=0.5"}, "not both")],
)
def test_resume_rejects_invalid_changes(changes, message):
    with pytest.raises(InputError, match=message):
        parse_resume_settings({"demo": True}, changes)


@pytest.mark.quick
def test_quoted_recipe_values_are_parsed():
    recipe = {"epochs": "50", "lr0": "0.001", "cos_lr": "true", "freeze": "[0, 1]", "cache": "ram"}
    expected = {"epochs": 50, "lr0": 0.001, "cos_lr": True, "freeze": [0, 1], "cache": "ram"}
    assert parse_recipe(recipe) == expected


@pytest.mark.quick
@pytest.mark.parametrize("recipe", [{"quantize": 8}, {"quantize": "int8"}, {"tile": True}])
def test_unsupported_recipe_settings_are_named(recipe):
    with pytest.raises(InputError, match=next(iter(recipe))):
        parse_recipe(recipe)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 96), ({"imgsz": 64}, 64), ({"recipe": {"imgsz": 128}}, 128)]
)
@pytest.mark.usefixtures("ultralytics_guard")
def test_fine_tuning_starts_at_the_image_size_of_the_weights(options, expected, data, tmp_path):
    path = tmp_path / "model.pt"
    torch.save({"model": build_model(), "train_args": {"imgsz": 96}}, path)
    settings = parse_settings({"model": path, "data": data, "device": "cpu"} | options)
    inputs = read_inputs(settings, tmp_path)
    assert (inputs.is_trained, inputs.imgsz, inputs.recipe["imgsz"]) == (False, expected, expected)

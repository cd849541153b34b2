"""The exported model.yaml."""

import pytest
import yaml
from ultralytics.nn.tasks import DetectionModel, yaml_model_load

from rankcut.space.yaml_config import parse_arch
from rankcut.space.yaml_export import is_trainable_without_rankcut, to_yaml
from tests.support.models import apply_changes, create_config
from tests.support.stock_ultralytics import build_with_stock_ultralytics, run_at_odd_sizes


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [("", "Plain Ultralytics builds this model"), ("2=dual", "Run `import rankcut`")],
)
def test_first_line_states_whether_plain_ultralytics_builds_the_model(changes, expected_text):
    arch = apply_changes(parse_arch(create_config()), changes)
    assert expected_text in to_yaml(arch, {}).splitlines()[0]


@pytest.mark.parametrize(
    ("name", "level_count", "strides"), [("yolov8-p6", 3, [8, 16, 32]), ("yolov5-p6", 2, [8, 16])]
)
def test_p6_model_without_its_coarsest_levels_runs_at_odd_sizes(name, level_count, strides):
    settings = {"nc": 3, "scale": "n", "scales": {"n": [0.33, 0.0625, 512]}}
    arch = parse_arch(yaml_model_load(f"{name}.yaml") | settings)
    arch = apply_changes(arch, f"head=levels:{level_count}")
    assert is_trainable_without_rankcut(arch)

    patched_model = DetectionModel(yaml.safe_load(to_yaml(arch, {})), verbose=False).eval()
    stock_model = build_with_stock_ultralytics(arch)
    assert patched_model.stride.tolist() == [*strides, 64]
    assert stock_model.stride.tolist() == strides
    run_at_odd_sizes(patched_model)
    run_at_odd_sizes(stock_model)

"""Matching a dataset's class names to a model's."""

import pytest
from ultralytics.data.utils import check_det_dataset

from rankcut.data.class_names import map_class_indices
from rankcut.data.loading import check_dataset
from tests.support.datasets import CONFIG, write_dataset, write_file

pytestmark = pytest.mark.quick


@pytest.mark.usefixtures("ultralytics_guard")
def test_names_match_after_yaml_type_conversion(tmp_path):
    yaml_path = write_dataset(tmp_path, "yolo") / "data.yaml"
    write_file(yaml_path, CONFIG.replace("scuff, pin hole", "no, yes, 010, 1.50"))
    ultralytics_names = list(check_det_dataset(yaml_path)["names"].values())
    assert ultralytics_names == ["no", "yes", "10", "1.5"]
    names = check_dataset(yaml_path).names
    assert map_class_indices(names, ultralytics_names[::-1]) == [3, 2, 1, 0]
    assert map_class_indices(names, ["False", "True", "8", "1.5"]) == [0, 1, 2, 3]  # YAML 1.1


def test_names_match_across_unicode_forms():
    assert map_class_indices(["cafe\u0301", "pin\u00a0hole"], ["pin hole", "caf\u00e9"]) == [1, 0]

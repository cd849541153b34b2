"""Loading the model.yaml that `apply` writes, with and without rankcut."""

import subprocess
import sys

from ultralytics import YOLO

import rankcut
from tests.support.models import get_parameter_shapes

LOAD_WITHOUT_RANKCUT = """
import sys
sys.modules["rankcut"] = None
from ultralytics import YOLO
YOLO("stock/model.yaml").model.load_state_dict(YOLO("stock/model.pt").model.state_dict())
print("stock loaded")
YOLO("edited/model.yaml")
"""


def test_scale_in_the_file_name_does_not_rescale_the_model(tmp_path):
    rankcut.apply("yolo11n.yaml", ["8=cib"], tmp_path)
    renamed_path = (tmp_path / "model.yaml").rename(tmp_path / "yolo11x.yaml")
    expected_shapes = get_parameter_shapes(YOLO(tmp_path / "model.pt").model)
    assert get_parameter_shapes(YOLO(renamed_path).model) == expected_shapes


def test_plain_ultralytics_loads_stock_rows_and_rejects_edited_rows(tmp_path):
    rankcut.apply("yolo11n.yaml", ["8=cib", "6=hidden:32"], tmp_path / "stock")
    rankcut.apply("yolo11n.yaml", ["8=dual"], tmp_path / "edited")
    command = [sys.executable, "-c", LOAD_WITHOUT_RANKCUT]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "stock loaded" in process.stdout
    assert "rankcut.C3k2" in process.stderr

"""Loading the exports of each Ultralytics release."""

import numpy as np
import pytest

import rankcut
from rankcut.errors import InputError
from rankcut.runtimes.exported_model import ExportedModel
from tests.support.exports import write_onnx

pytestmark = pytest.mark.quick
DETECTION_ROWS = np.tile([8, 8, 40, 40, 0.9, 1], (300, 1))


def load_onnx(directory, **options):
    return ExportedModel.from_path(write_onnx(directory / "model.onnx", **options))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "fp32"),
        ({"dtype": np.float16}, "fp16"),
        ({"args": {"half": False, "int8": False}}, "fp32"),
        ({"args": {"half": True, "int8": False}}, "fp16"),
        ({"args": {"half": False, "int8": True}}, "int8"),
        ({"args": {"quantize": 8}}, "int8"),
        ({"args": {"quantize": 32}}, "fp32"),
    ],
)
def test_precision_comes_from_flags_or_from_the_graph(options, expected, tmp_path):
    assert load_onnx(tmp_path, **options).target.precision == expected


@pytest.mark.parametrize(
    ("options", "one_to_one", "has_nms"),
    [
        ({}, False, False),
        ({"output": DETECTION_ROWS, "version": "8.2.50"}, True, False),  # YOLOv10 without end2end
        ({"output": DETECTION_ROWS, "end2end": True}, True, False),
        ({"output": 0 * DETECTION_ROWS, "args": {"nms": True}}, False, True),
        ({"args": {"nms": True}}, False, False),
        ({"output": np.ones((7 + 8, 84)), "task": "pose", "kpt_shape": [4, 2]}, False, False),
        ({"output": np.full((300, 7), 9), "task": "obb"}, True, False),
    ],
)
def test_output_layout_is_inferred_from_shape(options, one_to_one, has_nms, tmp_path):
    exported = load_onnx(tmp_path, **options)
    assert (exported.one_to_one, exported.has_nms) == (one_to_one, has_nms)


@pytest.mark.parametrize(
    "names", [{2: "c", 0: "a", 1: "b"}, {"1": "b", "2": "c", "0": "a"}, list("abc")]
)
def test_names_are_read_by_key(names, tmp_path):
    assert load_onnx(tmp_path, names=names).names == ("a", "b", "c")


@pytest.mark.parametrize(("input_batch", "expected"), [("batch", 1), (4, 4)])
def test_dynamic_batch_is_detected_without_args_metadata(input_batch, expected, tmp_path):
    assert load_onnx(tmp_path, input_batch=input_batch, batch=4).batch == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"version": "8.0.40", "task": None, "imgsz": None},
            "8.0.40 without the metadata imgsz, task",
        ),
        ({"task": "classify"}, "task 'classify'"),
        ({"channels": 1}, "channels=1"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"output": np.full((300, 7), 0.5)}, "RT-DETR"),
        ({"output": np.full((300, 6), 0.5)}, "RT-DETR"),
        ({"names": {1: "a", 2: "b", 3: "c"}}, r"keys of names are \[1, 2, 3\]"),
        ({"names": "{0: disc"}, "invalid metadata"),
    ],
)
def test_unsupported_export_is_rejected_with_the_reason(options, message, tmp_path):
    path = write_onnx(tmp_path / "a.onnx", **options)
    with pytest.raises(InputError, match=message):
        rankcut.compare(path, path, tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.tflite", "litert export"), ("a_qnn.onnx", "qnn export"), ("a.pt2", "execute code")],
)
def test_unsupported_format_is_rejected_with_the_reason(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rankcut.compare(tmp_path / name, tmp_path / name, tmp_path)

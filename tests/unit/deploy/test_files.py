"""Exports of a small untrained model."""

import numpy as np
import onnx
import pytest
from ultralytics import YOLO

from rankcut.deploy.files import write_model
from rankcut.errors import InputError
from rankcut.runtimes import RUNTIMES
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.runtimes.fast_dfl import FastDFL
from rankcut.runtimes.runtime import ConversionOptions
from tests.support.exports import SQUARE_SHAPE, build_small_checkpoint, export_checkpoint

pytestmark = pytest.mark.usefixtures("ultralytics_guard")


def test_torchscript_export_runs_in_ultralytics(tmp_path):
    checkpoint = build_small_checkpoint()
    path = write_model(checkpoint, checkpoint.network.arch, tmp_path, "torchscript")
    [result] = YOLO(path).predict(np.zeros((*SQUARE_SHAPE, 3), np.uint8), conf=0.0)
    assert path.name == "model.torchscript"
    assert len(result.boxes)


@pytest.mark.parametrize(("name", "one_to_one"), [("onnxruntime", True), ("torch", False)])
def test_export_has_max_detections_rows(name, one_to_one, tmp_path):
    checkpoint = build_small_checkpoint(one_to_one, imgsz=192)  # 576 anchors
    conversion = ConversionOptions((192, 192), nms=not one_to_one, max_detections=400)
    path = export_checkpoint(checkpoint, name, conversion).write_to(tmp_path)
    exported = ExportedModel.from_path(path)
    assert (exported.one_to_one, exported.has_nms) == (one_to_one, not one_to_one)
    assert exported.run(np.zeros((1, 3, 192, 192), np.float32))[0].shape == (1, 400, 6)


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "ncnn", "torch"])
def test_repeated_export_is_byte_identical(name):
    for package in RUNTIMES[name].packages:
        pytest.importorskip(package)
    checkpoint = build_small_checkpoint()
    conversion = ConversionOptions(SQUARE_SHAPE)
    first, second = (export_checkpoint(checkpoint, name, conversion) for _ in range(2))
    assert first.digests == second.digests


@pytest.mark.parametrize("opset", [11, 17])
def test_low_opset_is_written_and_verified(opset, tmp_path):
    checkpoint = build_small_checkpoint(one_to_one=opset == 17)
    files = export_checkpoint(checkpoint, "onnx", ConversionOptions(SQUARE_SHAPE, opset=opset))
    assert onnx.load(files.write_to(tmp_path)).opset_import[0].version == opset


def test_dynamic_onnx_defaults_to_its_export_shape(tmp_path):
    conversion = ConversionOptions(SQUARE_SHAPE, dynamic=True)
    path = export_checkpoint(build_small_checkpoint(), "onnx", conversion).write_to(tmp_path)
    model = YOLO(path)
    model.predict(np.zeros((200, 200, 3), np.uint8))
    exported = ExportedModel.from_path(path)
    assert tuple(model.predictor.imgsz) == exported.shape == SQUARE_SHAPE
    assert exported.run(np.zeros((3, 3, 32, 96), np.float32))[0].shape == (3, 7, 4 * 12)
    graph = onnx.load(path).graph
    dimensions = graph.input[0].type.tensor_type.shape.dim
    assert [dimension.dim_param for dimension in dimensions] == ["batch", "", "height", "width"]
    assert "/model.4/cv2.0/cv2.0.2/Conv" in {node.name for node in graph.node}
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_export_with_wrong_outputs_is_rejected(precision, tmp_path, monkeypatch):
    images = np.random.default_rng(0).random((1, 3, *SQUARE_SHAPE), np.float32)
    calibration_images = [images] if precision == "int8" else []
    conversion = ConversionOptions(SQUARE_SHAPE, precision, calibration_images=calibration_images)
    monkeypatch.setattr(FastDFL, "forward", lambda self, box_logits: box_logits[:, :4] * 0 + 40)
    with pytest.raises(
        InputError, match=rf"in {precision} differ from the checkpoint's by [\d.]+%"
    ):
        export_checkpoint(build_small_checkpoint(), "onnxruntime", conversion).write_to(tmp_path)
    assert not list(tmp_path.iterdir())

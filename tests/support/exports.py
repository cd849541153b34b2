"""Small models, hand-built ONNX files and a fake timer, for tests of exports."""

from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from rankcut.deploy.files import build_model_files
from rankcut.measure import latency
from rankcut.model.checkpoint import Checkpoint, build_untrained_network
from rankcut.space.changes import Change, apply_plan
from rankcut.space.yaml_config import parse_arch
from tests.support.constants import IMAGE_SIZE
from tests.support.small_model import CONFIG

SQUARE_SHAPE = (IMAGE_SIZE, IMAGE_SIZE)
INT8_RUN_MAX_KILOBYTES = 260  # the size budget of the `int8_run` fixture
RELEASE_8_0_METADATA = {
    "version": "8.0.100",
    "task": "detect",
    "batch": 1,
    "imgsz": [64, 64],
    "names": {0: "disc", 1: "square", 2: "triangle"},
}
ANCHOR_COLUMNS = np.ones((7, 84))


def build_small_checkpoint(one_to_one=False, imgsz=IMAGE_SIZE):
    """Return an untrained detector of five layers, with calibrated BatchNorm statistics."""
    arch = replace(parse_arch(CONFIG), imgsz=imgsz)
    if one_to_one:
        arch = apply_plan(arch, [Change.parse("head=nms-free")])
    torch.manual_seed(0)
    network = build_untrained_network(arch)
    torch.optim.swa_utils.update_bn([torch.rand(4, 3, imgsz, imgsz)], network)
    return Checkpoint(network.eval(), ("a", "b", "c"), {"imgsz": imgsz})


def export_checkpoint(checkpoint, format, conversion):
    """Return the `ModelFiles` of `checkpoint`, with itself as the baseline."""
    return build_model_files(checkpoint, checkpoint.network.arch, format, conversion)


def patch_latency(monkeypatch, get_latency_ms):
    """Make every export take `get_latency_ms(file_bytes)` milliseconds."""

    def create_timer(exported):
        return lambda: get_latency_ms(exported.file_bytes)

    monkeypatch.setattr(latency, "create_exported_timer", create_timer)


def write_onnx(path, output=ANCHOR_COLUMNS, input_batch=1, dtype=np.float32, **metadata):
    """Write a graph that returns `output` for each image. A `metadata` value of None is omitted."""
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["means"], axes=[1, 2, 3]),
        helper.make_node("Reshape", ["means", "shape"], ["column"]),
        helper.make_node("Sign", ["column"], ["ones"]),
        helper.make_node("Cast", ["constant"], ["values"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", ["ones", "values"], ["output0"]),
    ]
    constants = {"shape": np.array([-1, 1, 1]), "constant": output.astype(dtype)}
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [input_batch, 3, 64, 64])],
        [helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    entries = RELEASE_8_0_METADATA | metadata
    properties = {key: str(value) for key, value in entries.items() if value is not None}
    helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path

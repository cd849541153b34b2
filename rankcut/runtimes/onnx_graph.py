"""Export a module to ONNX with `torch.export`, using Ultralytics' node and tensor names."""

import ast
import contextlib
import functools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import onnx
import torch
from ultralytics.utils.export.onnx import simplify_onnx
from ultralytics.utils.export.torchscript import torch2exported_program

from rankcut.runtimes.onnx_opset import lower_opset

DEFAULT_OPSET = 18  # also the lowest that torch writes
SCOPES_KEY = "pkg.torch.onnx.name_scopes"
LAST_ATTRIBUTE = re.compile(r"[A-Za-z_]\w*(\.\d+)*$")  # "cv2.0" in "model.22.cv2.0"
INPUT_DIMENSIONS = ("batch", "channels", "height", "width")


def export_to_onnx(
    module: torch.nn.Module, images: torch.Tensor, opset: int | None = None, dynamic: bool = False
) -> onnx.ModelProto:
    """Trace `module` on `images`. With `dynamic`, the batch size, height and width may vary."""
    return _translate_to_onnx(torch2exported_program(module, images, dynamic=dynamic), opset)


def _translate_to_onnx(program: torch.export.ExportedProgram, opset: int | None) -> onnx.ModelProto:
    opset = opset or DEFAULT_OPSET
    output_count = len(program.graph_signature.user_outputs)
    with disable_warning_logs(), _cache_torchlib_operators():
        translated = torch.onnx.export(
            program,
            input_names=["images"],
            output_names=[f"output{index}" for index in range(output_count)],
            opset_version=max(opset, DEFAULT_OPSET),
            verbose=False,
        )
    assert translated
    _name_nodes_by_module(translated.model.graph)
    _remove_debug_metadata(translated.model.graph)
    model = simplify_onnx(translated.model_proto)
    if opset < DEFAULT_OPSET:
        lower_opset(model, opset)
    input_dimensions = model.graph.input[0].type.tensor_type.shape.dim
    for dimension, name in zip(input_dimensions, INPUT_DIMENSIONS, strict=True):
        if dimension.dim_param:
            dimension.dim_param = name
    return model


@contextlib.contextmanager
def disable_warning_logs() -> Iterator[None]:
    """Suppress log records up to WARNING. The converters log advice that does not apply here."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)


def _cache_torchlib_operators() -> contextlib.AbstractContextManager[Any]:
    """Reuse onnxscript's operator list, which `torch.onnx.export` requests on every call.

    Building the list parses the source of about 500 functions: a quarter of a small export's time.
    onnxscript keeps one API module per torch release, so if torch switches to a newer one, this
    patch only stops having an effect.
    """
    from onnxscript._framework_apis import torch_2_11 as api

    cached_function = functools.partial(_call_cached, api.get_torchlib_ops)
    return patch.object(api, "get_torchlib_ops", cached_function)


@functools.cache
def _call_cached(function: Callable[[], Any]) -> Any:
    return function()


def _name_nodes_by_module(graph: Any) -> None:
    """Name nodes like `/model.2/cv1/conv/Conv`: INT8, FP16 and NPU compilers select by that path.

    A node that the optimizer created has no scopes, and inherits those of the preceding node.
    """
    name_counts: Counter[str] = Counter()
    module_paths: list[str] = []
    for node in graph:
        if SCOPES_KEY in node.metadata_props:
            module_paths = ast.literal_eval(node.metadata_props[SCOPES_KEY])[1:-1]
        modules = [match[0] for match in map(LAST_ATTRIBUTE.search, module_paths) if match]
        name = "/".join(("", *modules, node.op_type))
        node.name = f"{name}_{name_counts[name]}" if name_counts[name] else name
        name_counts[name] += 1
        for index, output in enumerate(node.outputs):
            if not output.is_graph_output():
                output.name = f"{node.name}_output_{index}"


def _remove_debug_metadata(graph: Any) -> None:
    """Remove stack traces, which contain local paths and outweigh a small model's weights."""
    outputs = [output for node in graph for output in node.outputs]
    for item in (graph, *graph, *graph.inputs, *graph.initializers.values(), *outputs):
        item.metadata_props.clear()

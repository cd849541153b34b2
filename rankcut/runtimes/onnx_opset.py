"""Lower an ONNX graph's opset. torch's converter fails on Split and Resize below opset 18."""

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from rankcut.errors import InputError
from rankcut.runtimes.onnx_gates import split_hardswish_nodes

HARDSWISH_OPSET = 14
OPTIONAL_RESIZE_INPUTS_OPSET = 13


def lower_opset(model: onnx.ModelProto, opset: int) -> None:
    """Rewrite `model` in place. Its constants must be initializers."""
    graph = model.graph
    [opset_import] = model.opset_import
    if opset < HARDSWISH_OPSET:
        split_hardswish_nodes(graph)
    if opset < OPTIONAL_RESIZE_INPUTS_OPSET:
        _fill_resize_inputs(graph)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    try:
        for node in graph.node:
            _lower_node(node, opset_import.version, opset, constants)
        opset_import.version = opset
        used_names = {name for node in graph.node for name in node.input}
        for name in constants.keys() - used_names:
            graph.initializer.remove(constants[name])
        onnx.checker.check_model(model, full_check=True)
    except (
        defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"This model needs a higher --opset than {opset}: {reason}") from error


def _lower_node(
    node: onnx.NodeProto,
    source_opset: int,
    target_opset: int,
    constants: dict[str, onnx.TensorProto],
) -> None:
    """Drop attributes that `target_opset` lacks, and turn constant inputs into its attributes."""
    attribute_names = defs.get_schema(node.op_type, target_opset).attributes
    for attribute in list(node.attribute):
        if attribute.name not in attribute_names:
            node.attribute.remove(attribute)
    parameters = defs.get_schema(node.op_type, source_opset).inputs
    for parameter, name in list(zip(parameters, node.input, strict=False)):
        if parameter.name in attribute_names and name in constants:
            values = numpy_helper.to_array(constants[name]).flatten().tolist()
            node.attribute.append(helper.make_attribute(parameter.name, values))
            node.input.remove(name)


def _fill_resize_inputs(graph: onnx.GraphProto) -> None:
    """Pass an empty tensor for each omitted Resize input, as opsets below 13 require."""
    graph.initializer.append(numpy_helper.from_array(np.empty(0, np.float32), "empty"))
    for node in graph.node:
        if node.op_type == "Resize":
            node.input[:] = [name or "empty" for name in node.input]

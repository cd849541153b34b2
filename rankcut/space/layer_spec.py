"""Build single layers and trace their input shapes, without building a complete model."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from ultralytics.nn import tasks
from ultralytics.utils.torch_utils import initialize_weights

from rankcut.layers import HEAD_KINDS, get_layer_kind
from rankcut.layers.row import Layer, Row
from rankcut.space.arch import IMAGE_CHANNELS, Arch
from rankcut.space.yaml_config import serialize_row

REFERENCE_IMGSZ = 640  # the image size at which Ultralytics reports FLOPs
type TensorShape = tuple[int, ...]


@dataclass(frozen=True)
class LayerSpec:
    """The definition of a layer, independent of its index so that it can key a cost cache."""

    row: Row
    input_shapes: tuple[TensorShape, ...]
    strides: tuple[int, ...]
    class_count: int
    reg_max: int
    activation: str | None

    def build_layer(self) -> Layer:
        # These rows only declare the input channel counts to Ultralytics' parser.
        input_rows = [[-1, 1, "Index", [shape[1], 0]] for shape in self.input_shapes]
        config = {
            "nc": self.class_count,
            "reg_max": self.reg_max,
            "activation": self.activation,
            "end2end": self.row.get_edit("end2end"),
            **get_layer_kind(self.row).get_yaml_settings(self.row),
            "backbone": input_rows,
            "head": [serialize_row(self.row, len(input_rows), stock=not self.row.edits)],
        }
        layer = tasks.parse_model(config, IMAGE_CHANNELS, verbose=False)[0][-1]
        initialize_weights(layer)
        if self.row.module in HEAD_KINDS:
            layer.stride = torch.tensor(self.strides, dtype=torch.float, device="cpu")
            layer.end2end = self.row.get_edit("nms_free")
        return layer.eval()

    def create_example_input(self) -> Any:
        return pack_layer_inputs(self.row, [torch.zeros(shape) for shape in self.input_shapes])


def pack_layer_inputs(row: Row, inputs: list[Tensor]) -> Any:
    """Return `inputs` as the layer of `row` accepts them: as a list, or as a single tensor."""
    return inputs if len(inputs) > 1 or row.module in HEAD_KINDS else inputs[0]


@lru_cache(maxsize=256)
def trace_layers(arch: Arch, imgsz: int = REFERENCE_IMGSZ) -> tuple[LayerSpec, ...]:
    """Return the spec of each layer of `arch` for a square image of `imgsz` pixels."""
    output_sizes = {-1: imgsz}
    specs = []
    for index, row in enumerate(arch.rows):
        input_shapes = tuple(
            (1, arch.channels[source], output_sizes[source], output_sizes[source])
            for source in row.sources
        )
        spec = LayerSpec(
            row=replace(row, sources=tuple(range(len(input_shapes)))),
            input_shapes=input_shapes,
            strides=tuple(imgsz // output_sizes[source] for source in row.sources),
            class_count=arch.class_count,
            reg_max=arch.reg_max,
            activation=arch.activation,
        )
        specs.append(spec)
        if row.module not in HEAD_KINDS:
            output_sizes[index] = _compute_output_size(spec)
    return tuple(specs)


@lru_cache(maxsize=4096)
def _compute_output_size(spec: LayerSpec) -> int:
    if get_layer_kind(spec.row).preserves_resolution:
        return spec.input_shapes[0][-1]
    with torch.device("meta"), torch.no_grad():
        return int(spec.build_layer()(spec.create_example_input()).shape[-1])


def get_max_stride(arch: Arch) -> int:
    return max(max(spec.strides) for spec in trace_layers(arch))


def get_input_size_multiple(arch: Arch) -> int:
    """Return the required divisor of the input height and width. Ultralytics' minimum is 32."""
    return max(get_max_stride(arch), 32)


def map_levels_to_parent(parent: Arch, child: Arch) -> list[int]:
    """Return the index in `parent` of each detection level of `child`."""
    parent_strides = trace_layers(parent)[-1].strides
    child_strides = trace_layers(child)[-1].strides
    if child_strides == parent_strides:  # these may contain duplicates
        return list(range(len(parent_strides)))
    return [parent_strides.index(stride) for stride in child_strides]


def map_layers_to_parent(parent: Arch, child: Arch) -> list[int | None]:
    """Return the index in `parent` of each layer of `child`, or None for an inserted layer."""
    levels = map_levels_to_parent(parent, child)
    head_index = len(parent.rows) - 1
    has_dropped_levels = len(levels) < len(parent.head.sources)
    kept_indices = parent.find_required_rows(levels) if has_dropped_levels else range(head_index)
    parent_indices: list[int | None] = [*kept_indices, head_index]
    if child.backbone_length > parent.backbone_length:
        parent_indices.insert(parent.backbone_length, None)
    return parent_indices

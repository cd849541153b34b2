"""The registry of Ultralytics' module types. A new family needs one file and one entry here."""

from collections.abc import Mapping, Sequence

from rankcut.layers import (
    area_attention,
    attention,
    conv,
    csp,
    detect,
    elan,
    ghost,
    obb,
    pose,
    routing,
    segment,
    sppf,
)
from rankcut.layers.dependency_graph import IMAGE_INDEX, ChannelGroup, DependencyGraph
from rankcut.layers.detect import HeadKind
from rankcut.layers.kind import LayerKind
from rankcut.layers.row import Layer, Row

FAMILIES = (
    conv,
    routing,
    sppf,
    csp,
    ghost,
    elan,
    attention,
    area_attention,
    detect,
    segment,
    pose,
    obb,
)
LAYER_KINDS: dict[str, LayerKind] = {
    module: kind for family in FAMILIES for module, kind in family.KINDS.items()
}
HEAD_KINDS: dict[str, HeadKind] = {
    module: kind for module, kind in LAYER_KINDS.items() if isinstance(kind, HeadKind)
}
GENERIC_KIND = LayerKind()
# These download weights, or output something other than one feature map.
UNSUPPORTED_MODULES = (
    "TorchVision",
    "Index",
    "CBLinear",
    "CBFuse",
    "HGStem",
    "HGBlock",
    "ResNetLayer",
    "C2fAttn",
)


def get_layer_kind(row: Row) -> LayerKind:
    return LAYER_KINDS.get(row.module, GENERIC_KIND)


def get_hidden_channels(row: Row) -> int:
    return get_layer_kind(row).get_hidden_channels(row)


def build_dependency_graph(
    rows: Sequence[Row], layers: Sequence[Layer], channels: Mapping[int, int]
) -> DependencyGraph:
    """Trace the `layers` built from `rows`. `channels` has each layer's output channel count."""
    graph = DependencyGraph(channels[IMAGE_INDEX])
    for index, (row, layer) in enumerate(zip(rows, layers, strict=True)):
        prefix = "head" if index == len(rows) - 1 else str(index)
        graph.add_layer(layer, prefix)
        kind = get_layer_kind(row)
        if kind.is_traceable(row):
            inputs = [graph.output_layouts[source] for source in row.sources]
            graph.output_layouts[index] = kind.trace_dependencies(graph, layer, inputs)
        else:
            graph.output_layouts[index] = [ChannelGroup(prefix, channels[index])]
    return graph

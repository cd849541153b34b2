"""Spatial pyramid pooling, whose hidden channel count is half its input channel count."""

from ultralytics.nn import modules

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.kind import LayerRole, PrunableKind
from rankcut.layers.row import Layer, Row


class SPPFKind(PrunableKind):
    role = LayerRole.POOLING
    preserves_resolution = True

    def preserves_width(self, row: Row) -> bool:
        return bool(row.get_arg("shortcut"))


@register_dependency_rule(modules.SPPF)
def _trace_sppf(
    graph: DependencyGraph, layer: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    pooled = graph.trace_module(layer.cv1, layout) * (layer.n + 1)
    return graph.trace_module(layer.cv2, pooled, layout if layer.add else None)


KINDS = {"SPPF": SPPFKind()}

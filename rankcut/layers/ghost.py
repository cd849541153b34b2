"""GhostNet's modules (arXiv 1911.11907).

Half of the channels are ghost features: depthwise transforms of the intrinsic features, with which
they are pruned.
"""

from ultralytics.nn import modules

from rankcut.layers.conv import ConvKind
from rankcut.layers.csp import StageKind, trace_c3_branches
from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.row import Layer, Row


class GhostConvKind(ConvKind):
    def is_downsampling_conv(self, row: Row) -> bool:
        return False


class C3GhostKind(StageKind):
    def get_bottleneck_width(self, row: Row) -> int | None:
        return None

    def get_rank_conv(self, layer: Layer) -> Layer | None:
        return layer.m[-1].conv[-1].cv1


@register_dependency_rule(modules.GhostConv)
def _trace_conv(
    graph: DependencyGraph, unit: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    intrinsic_layout = graph.trace_module(unit.cv1, layout, tied[:1] if tied else None)
    return intrinsic_layout + graph.trace_module(unit.cv2, intrinsic_layout)


@register_dependency_rule(modules.GhostBottleneck)
def _trace_bottleneck(
    graph: DependencyGraph, block: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    return graph.trace_module(block.conv[-1], graph.trace_module(block.conv[0], layout), layout)


@register_dependency_rule(modules.C3Ghost)
def _trace_stage(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    # The shortcuts add intrinsic features to one half of the hidden channels, and their ghost
    # features to the other half.
    half = graph.create_group(stage, "half", stage.cv1.conv.out_channels // 2)
    return trace_c3_branches(graph, stage, layout, hidden_layout=[half, half])


KINDS = {"GhostConv": GhostConvKind(), "C3Ghost": C3GhostKind()}

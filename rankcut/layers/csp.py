"""Cross-stage partial stages: `C2f` and its subclasses, YOLOv5's `C3` and the P6 necks' `C2`."""

from ultralytics.nn import modules

from rankcut.layers.attention import get_attention_channel_step
from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.kind import CHANNEL_STEP, ExpansionKind, LayerRole, ModelScale
from rankcut.layers.row import Layer, Row


def find_bottlenecks(layer: Layer) -> list[Layer]:
    return [module for module in layer.modules() if isinstance(module, modules.Bottleneck)]


class StageKind(ExpansionKind):
    role = LayerRole.STAGE

    def get_hidden_step(self, row: Row) -> int | None:
        return CHANNEL_STEP if row.get_arg("g") == 1 else None

    def get_bottleneck_width(self, row: Row) -> int | None:
        return self.get_hidden_channels(row) if row.get_arg("g") == 1 else None

    def get_rank_conv(self, layer: Layer) -> Layer | None:
        last_convs = [bottleneck.cv2 for bottleneck in find_bottlenecks(layer)]
        return last_convs[-1] if last_convs and isinstance(last_convs[-1], modules.Conv) else None


class C2fKind(StageKind):
    """`C2f` and its subclasses, which differ only in their inner blocks and are interchangeable."""


class C3k2Kind(C2fKind):
    """`C3k2`, whose inner blocks halve the hidden channels again."""

    implies_light_head = True

    def resolve_row(self, row: Row, scale: ModelScale) -> Row:
        row = super().resolve_row(row, scale)
        return row.with_args(c3k=True) if scale.name in ("m", "l", "layout") else row

    def get_hidden_step(self, row: Row) -> int | None:
        if row.get_arg("attn"):
            return get_attention_channel_step(self.get_hidden_channels(row))
        return 2 * CHANNEL_STEP if row.get_arg("g") == 1 else None

    def get_bottleneck_width(self, row: Row) -> int | None:
        return self.get_hidden_channels(row) // 2 if row.get_arg("g") == 1 else None


class C2fCIBKind(C2fKind):
    implies_light_head = True

    def format_label(self, row: Row) -> str:
        return f"{row.module} 7x7" if row.get_arg("lk") else row.module

    def has_hardcoded_activation(self, row: Row) -> bool:
        return bool(row.get_arg("lk"))

    def get_bottleneck_width(self, row: Row) -> int | None:
        return None


@register_dependency_rule(modules.Bottleneck)
def _trace_bottleneck(
    graph: DependencyGraph, block: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    hidden_layout = graph.trace_module(block.cv1, layout)
    return graph.trace_module(block.cv2, hidden_layout, layout if block.add else None)


@register_dependency_rule(modules.CIB)
def _trace_cib(
    graph: DependencyGraph, block: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    return graph.trace_module(block.cv1, layout, layout if block.add else None)


@register_dependency_rule(modules.C2f)
def _trace_c2f(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    groups = graph.trace_split(stage, layout)
    for block in stage.m:
        groups += graph.trace_module(block, groups[-1:])
    return graph.trace_module(stage.cv2, groups)


@register_dependency_rule(modules.C2)
def _trace_c2(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    processed, skipped = graph.trace_split(stage, layout)
    return graph.trace_module(stage.cv2, [*graph.trace_module(stage.m, [processed]), skipped])


@register_dependency_rule(modules.C3)
def _trace_c3(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    return trace_c3_branches(graph, stage, layout, hidden_layout=None)


def trace_c3_branches(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, hidden_layout: ChannelLayout | None
) -> ChannelLayout:
    """Trace a `C3`. `hidden_layout` is the input layout that its blocks require, if any."""
    processed = graph.trace_module(stage.m, graph.trace_module(stage.cv1, layout, hidden_layout))
    return graph.trace_module(stage.cv3, processed + graph.trace_module(stage.cv2, layout))


KINDS = {
    "C2f": C2fKind(),
    "C3k2": C3k2Kind(),
    "C2fCIB": C2fCIBKind(),
    "C3": StageKind(),
    "C2": StageKind(),
}

"""YOLO12's stage, `A2C2f`: area attention blocks if `a2` is set, otherwise `C3k` blocks."""

from ultralytics.nn import modules
from ultralytics.nn.modules.block import ABlock

from rankcut.layers.attention import trace_attention
from rankcut.layers.csp import StageKind
from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.kind import ModelScale
from rankcut.layers.row import Layer, Row

HEAD_CHANNELS = 32  # Ultralytics requires a multiple of this, even without attention


class A2C2fKind(StageKind):
    implies_light_head = True

    def resolve_row(self, row: Row, scale: ModelScale) -> Row:
        row = super().resolve_row(row, scale)
        return row.with_args(residual=True, mlp_ratio=1.2) if scale.name in ("l", "layout") else row

    def get_hidden_step(self, row: Row) -> int | None:
        return HEAD_CHANNELS if row.get_arg("g") == 1 else None

    def preserves_width(self, row: Row) -> bool:
        return bool(row.get_arg("a2") and row.get_arg("residual"))

    def supports_odd_sizes(self, row: Row) -> bool:
        # The area count must divide the feature map's pixel count.
        return not row.get_arg("a2") or row.get_arg("area") <= 1

    def get_bottleneck_width(self, row: Row) -> int | None:
        if row.get_arg("a2") or row.get_arg("g") != 1:
            return None
        return self.get_hidden_channels(row) // 2

    def get_rank_conv(self, layer: Layer) -> Layer | None:
        last_convs = [module.mlp[-1] for module in layer.modules() if isinstance(module, ABlock)]
        return last_convs[-1] if last_convs else super().get_rank_conv(layer)


@register_dependency_rule(ABlock)
def _trace_block(
    graph: DependencyGraph, block: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    trace_attention(graph, block.attn, layout, block.attn.head_dim)
    return graph.trace_module(block.mlp, layout, layout)


@register_dependency_rule(modules.A2C2f)
def _trace_stage(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    groups = list(graph.trace_module(stage.cv1, layout))
    for block in stage.m:
        groups += graph.trace_module(block, groups[-1:])
    if stage.gamma is None:
        return graph.trace_module(stage.cv2, groups)
    graph.vector_layouts[graph.module_names[stage], "gamma"] = layout
    return graph.trace_module(stage.cv2, groups, layout)


KINDS = {"A2C2f": A2C2fKind()}

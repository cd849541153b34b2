"""Partial self-attention: YOLOv10's `PSA` and YOLO11's `C2PSA`."""

from ultralytics.nn import modules
from ultralytics.nn.modules.block import PSABlock

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.kind import ExpansionKind
from rankcut.layers.row import Layer, Row

HEAD_CHANNELS = 64  # Ultralytics builds one attention head per 64 channels


def get_attention_channel_step(hidden_channels: int) -> int | None:
    """Return the step that prunes entire heads, so that the remaining heads keep their shape."""
    return HEAD_CHANNELS if hidden_channels % HEAD_CHANNELS == 0 else None


class C2PSAKind(ExpansionKind):
    def preserves_width(self, row: Row) -> bool:
        return True

    def get_hidden_step(self, row: Row) -> int | None:
        return get_attention_channel_step(self.get_hidden_channels(row))


class PSAKind(C2PSAKind):
    """`PSA` has a single block, so Ultralytics chains its repeats."""

    def is_traceable(self, row: Row) -> bool:
        return row.repeats == 1


def trace_attention(
    graph: DependencyGraph, attention: Layer, layout: ChannelLayout, key_channels: int
) -> None:
    """Trace `attention`, whose output is added to `layout`. Pruning removes its last heads."""
    qkv_groups, values = [], []
    for head in range(attention.num_heads):
        queries_and_keys = graph.create_group(attention, f"key{head}", 2 * key_channels)
        head_values = graph.create_group(attention, f"value{head}", attention.head_dim)
        qkv_groups += [queries_and_keys, head_values]
        values.append(head_values)
    graph.trace_module(attention.qkv, layout, qkv_groups)
    graph.trace_module(attention.pe, values)
    graph.trace_module(attention.proj, values, layout)


@register_dependency_rule(PSABlock)
def _trace_block(
    graph: DependencyGraph, block: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    trace_attention(graph, block.attn, layout, block.attn.key_dim)
    return graph.trace_module(block.ffn, layout, layout)


@register_dependency_rule(modules.PSA, modules.C2PSA)
def _trace_layer(
    graph: DependencyGraph, layer: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    skipped, attended = graph.trace_split(layer, layout)
    for block in getattr(layer, "m", [layer]):
        _trace_block(graph, block, [attended], None)
    return graph.trace_module(layer.cv2, [skipped, attended])


KINDS = {"PSA": PSAKind(), "C2PSA": C2PSAKind()}

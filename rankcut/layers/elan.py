"""YOLOv9's modules (arXiv 2402.13616).

Their hidden channel counts and repeats are arguments, which the model scale does not affect.
"""

from ultralytics.nn import modules

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph, register_dependency_rule
from rankcut.layers.kind import CHANNEL_STEP, LayerRole, PrunableKind
from rankcut.layers.row import Layer, Row


class ELAN1Kind(PrunableKind):
    """`hidden` is the branch width `c4`. The split width `c3` is reduced in proportion."""

    role = LayerRole.STAGE
    preserves_resolution = True

    def get_dimensions(self, row: Row) -> dict[str, int]:
        return super().get_dimensions(row) | {"hidden": row.get_arg("c4")}

    def get_dimension_steps(self, row: Row) -> dict[str, int]:
        return {"width": CHANNEL_STEP, "hidden": CHANNEL_STEP}

    def reduce_dimension(self, row: Row, name: str, size: int) -> Row:
        if name == "hidden":
            half_width = row.get_arg("c3") // 2 * size // self.get_hidden_channels(row)
            return row.with_args(c3=2 * max(half_width, 1), c4=size)
        return super().reduce_dimension(row, name, size)

    def get_rank_conv(self, layer: Layer) -> Layer | None:
        return layer.cv3


class RepNCSPELAN4Kind(ELAN1Kind):
    """Each branch begins with a `RepCSP`, which halves the hidden channels again."""

    def get_dimensions(self, row: Row) -> dict[str, int]:
        return super().get_dimensions(row) | {"depth": row.get_arg("n")}

    def get_dimension_steps(self, row: Row) -> dict[str, int]:
        return {"width": CHANNEL_STEP, "hidden": 2 * CHANNEL_STEP, "depth": 1}

    def reduce_dimension(self, row: Row, name: str, size: int) -> Row:
        if name == "depth":
            return row.with_args(n=size)
        return super().reduce_dimension(row, name, size)

    def has_hardcoded_activation(self, row: Row) -> bool:
        return not row.get_edit("inner")

    def get_bottleneck_width(self, row: Row) -> int | None:
        return self.get_hidden_channels(row) // 2

    def get_rank_conv(self, layer: Layer) -> Layer | None:
        return layer.cv3[-1]


class SPPELANKind(PrunableKind):
    role = LayerRole.POOLING
    preserves_resolution = True

    def get_dimensions(self, row: Row) -> dict[str, int]:
        return super().get_dimensions(row) | {"hidden": row.get_arg("c3")}

    def get_dimension_steps(self, row: Row) -> dict[str, int]:
        return {"width": CHANNEL_STEP, "hidden": CHANNEL_STEP}

    def reduce_dimension(self, row: Row, name: str, size: int) -> Row:
        if name == "hidden":
            return row.with_args(c3=size)
        return super().reduce_dimension(row, name, size)


class ADownKind(PrunableKind):
    splits_input = True


@register_dependency_rule(modules.RepNCSPELAN4)
def _trace_stage(
    graph: DependencyGraph, stage: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    groups = graph.trace_split(stage, layout)
    for branch in (stage.cv2, stage.cv3):
        groups += graph.trace_module(branch, groups[-1:])
    return graph.trace_module(stage.cv4, groups)


@register_dependency_rule(modules.SPPELAN)
def _trace_pooling(
    graph: DependencyGraph, layer: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    return graph.trace_module(layer.cv5, graph.trace_module(layer.cv1, layout) * 4)


@register_dependency_rule(modules.AConv)
def _trace_aconv(
    graph: DependencyGraph, layer: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    return graph.trace_module(layer.cv1, layout)


@register_dependency_rule(modules.ADown)
def _trace_adown(
    graph: DependencyGraph, layer: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    half_width = layer.cv1.conv.in_channels
    if len(layout) == 1:
        layout = graph.split_group(layout[0])
    elif [group.size for group in layout] != [half_width, half_width]:
        # The input is a concatenation, whose source layers are not pruned.
        layout = [graph.create_group(layer, f"half{index}", half_width) for index in range(2)]
    return graph.trace_module(layer.cv1, layout[:1]) + graph.trace_module(layer.cv2, layout[1:])


KINDS = {
    "ELAN1": ELAN1Kind(),
    "RepNCSPELAN4": RepNCSPELAN4Kind(),
    "SPPELAN": SPPELANKind(),
    "AConv": PrunableKind(),
    "ADown": ADownKind(),
}

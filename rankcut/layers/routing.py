"""Layers without weights, whose output has the channels of their inputs."""

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph
from rankcut.layers.kind import LayerRole, PrunableKind
from rankcut.layers.row import Layer, Row


class RoutingKind(PrunableKind):
    def __init__(self, role: LayerRole) -> None:
        self.role = role

    def is_traceable(self, row: Row) -> bool:
        return True

    def get_dimension_steps(self, row: Row) -> dict[str, int]:
        return {}

    def preserves_width(self, row: Row) -> bool:
        return True

    def trace_dependencies(
        self, graph: DependencyGraph, layer: Layer, inputs: list[ChannelLayout]
    ) -> ChannelLayout:
        return [group for layout in inputs for group in layout]


KINDS = {"Concat": RoutingKind(LayerRole.CONCAT), "nn.Upsample": RoutingKind(LayerRole.UPSAMPLE)}

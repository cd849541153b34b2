"""Segmentation heads: mask prototypes, and their coefficients in the extra branch."""

from collections.abc import Sequence

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph
from rankcut.layers.detect import ExtraBranchHeadKind
from rankcut.layers.kind import CHANNEL_STEP, ModelScale
from rankcut.layers.row import Layer, Row


class SegmentKind(ExtraBranchHeadKind):
    task = "segment"

    def resolve_row(self, row: Row, scale: ModelScale) -> Row:
        proto_channels = scale.scale_channels(row.get_arg("npr"))
        return super().resolve_row(row, scale).with_args(npr=proto_channels)

    def get_min_extra_width(self, row: Row) -> int:
        return int(row.get_arg("nm"))

    def get_dimensions(self, row: Row) -> dict[str, int]:
        return {"proto": row.get_arg("npr")}

    def get_dimension_steps(self, row: Row) -> dict[str, int]:
        return {"proto": CHANNEL_STEP}

    def reduce_dimension(self, row: Row, name: str, size: int) -> Row:
        return row.with_args(npr=size)

    def validate_levels(self, levels: Sequence[int]) -> None:
        if 0 not in levels:
            raise ValueError(
                "the mask prototypes are computed from level 0, so it cannot be dropped"
            )

    def trace_dependencies(
        self, graph: DependencyGraph, layer: Layer, inputs: list[ChannelLayout]
    ) -> ChannelLayout:
        proto = layer.proto
        layout = self._trace_proto_input(graph, proto, inputs)
        for module in (proto.cv1, proto.upsample, proto.cv2, proto.cv3):
            layout = graph.trace_module(module, layout)
        return super().trace_dependencies(graph, layer, inputs)

    def _trace_proto_input(
        self, graph: DependencyGraph, proto: Layer, levels: list[ChannelLayout]
    ) -> ChannelLayout:
        return levels[0]


class Segment26Kind(SegmentKind):
    """The prototypes are computed from the sum of all levels."""

    def validate_levels(self, levels: Sequence[int]) -> None:
        if list(levels) != list(range(len(levels))):
            raise ValueError(
                "the mask prototypes are computed from consecutive levels, "
                "so only the coarsest level can be dropped"
            )

    def keep_levels(self, head: Layer, levels: Sequence[int]) -> None:
        super().keep_levels(head, levels)
        del head.proto.feat_refine[len(levels) - 1 :]

    def _trace_proto_input(
        self, graph: DependencyGraph, proto: Layer, levels: list[ChannelLayout]
    ) -> ChannelLayout:
        finest, *coarser = levels
        for refine, layout in zip(proto.feat_refine, coarser, strict=True):
            graph.trace_module(refine, layout, finest)
        graph.trace_module(proto.semseg, finest)
        graph.training_only.update(proto.semseg.modules())
        return graph.trace_module(proto.feat_fuse, finest)


KINDS = {"Segment": SegmentKind(), "Segment26": Segment26Kind()}

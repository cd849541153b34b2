"""Pose heads, whose extra branch predicts keypoints."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from rankcut.layers.dependency_graph import ChannelLayout, DependencyGraph
from rankcut.layers.detect import ExtraBranchHeadKind, get_head_branches
from rankcut.layers.kind import ModelScale
from rankcut.layers.row import Layer, Row

KEYPOINT_SHAPE_KEY = "kpt_shape"  # both the argument name and the top-level yaml key


class PoseKind(ExtraBranchHeadKind):
    task = "pose"

    def resolve_row(self, row: Row, scale: ModelScale) -> Row:
        shape = row.get_arg(KEYPOINT_SHAPE_KEY)
        if shape == KEYPOINT_SHAPE_KEY:
            shape = scale.config[KEYPOINT_SHAPE_KEY]
        return super().resolve_row(row, scale).with_args(kpt_shape=tuple(shape))

    def get_yaml_args(self, row: Row) -> tuple[Any, ...]:
        """Refer to the shape by its key, which Ultralytics sets from the dataset for training."""
        return "nc", KEYPOINT_SHAPE_KEY

    def get_yaml_settings(self, row: Row) -> dict[str, Any]:
        return {KEYPOINT_SHAPE_KEY: list(row.get_arg(KEYPOINT_SHAPE_KEY))}

    def get_min_extra_width(self, row: Row) -> int:
        keypoint_count, value_count = row.get_arg(KEYPOINT_SHAPE_KEY)
        return int(keypoint_count * value_count)


class Pose26Kind(PoseKind):
    """The extra branch has two outputs: the keypoints and, in training, their sigma."""

    output_attributes = ("cv4_kpts", "cv4_sigma")

    def get_min_extra_width(self, row: Row) -> int:
        keypoint_count, value_count = row.get_arg(KEYPOINT_SHAPE_KEY)
        return int(keypoint_count * (value_count + 2))

    def rebuild_branches(self, head: Layer, edits: Mapping[str, Any]) -> None:
        super().rebuild_branches(head, edits)
        for attribute in self.output_attributes:
            for branch in get_head_branches(head, attribute):
                for level, width in enumerate(edits["extra"]):
                    branch[level] = nn.Conv2d(width, branch[level].out_channels, 1)

    def trace_dependencies(
        self, graph: DependencyGraph, layer: Layer, inputs: list[ChannelLayout]
    ) -> ChannelLayout:
        branches = [get_head_branches(layer, name) for name in ("cv4", *self.output_attributes)]
        for branch in zip(*branches, strict=True):
            for layout, sequence, keypoint_conv, sigma_conv in zip(inputs, *branch, strict=True):
                features = graph.trace_module(sequence, layout)
                graph.trace_module(keypoint_conv, features)
                graph.trace_module(sigma_conv, features)
                graph.training_only.add(sigma_conv)
        return super().trace_dependencies(graph, layer, inputs)


KINDS = {"Pose": PoseKind(), "Pose26": Pose26Kind()}

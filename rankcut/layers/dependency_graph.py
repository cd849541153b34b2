"""Track coupled channels, so that pruning a layer also prunes its consumers.

The layout of a feature map is a list of channel groups. All occurrences of a group, such as the
two operands of a residual addition, keep the same channels. A pruned network has the same groups
with smaller sizes, and may lack the last groups of a layout.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from torch import nn

from rankcut.layers.row import Layer

IMAGE_INDEX = -1


class ChannelGroup(NamedTuple):
    name: str
    size: int


type ChannelLayout = list[ChannelGroup]
type DependencyRule = Callable[
    [DependencyGraph, Layer, ChannelLayout, ChannelLayout | None], ChannelLayout
]
_RULES: dict[type, DependencyRule] = {}


def register_dependency_rule(*classes: type) -> Callable[[DependencyRule], DependencyRule]:
    """Register a function as the `trace_module` of `classes` and their subclasses."""

    def register_rule(rule: DependencyRule) -> DependencyRule:
        _RULES.update(dict.fromkeys(classes, rule))
        return rule

    return register_rule


class DependencyGraph:
    """The channel layouts of a network, as `build_dependency_graph` records them."""

    def __init__(self, image_channels: int) -> None:
        # The input and output layout of each convolution, by module name.
        self.conv_layouts: dict[str, tuple[ChannelLayout, ChannelLayout]] = {}
        # The layout of any other per-channel parameter, by module name and parameter name.
        self.vector_layouts: dict[tuple[str, str], ChannelLayout] = {}
        # The output layout of each layer, by layer index.
        self.output_layouts = {IMAGE_INDEX: [ChannelGroup("image", image_channels)]}
        self.training_only: set[nn.Module] = set()
        self.module_names: dict[nn.Module, str] = {}

    @cached_property
    def modules(self) -> dict[str, Layer]:
        """The inverse of `module_names`. Read it only after the last `add_layer`."""
        return {name: module for module, name in self.module_names.items()}

    def add_layer(self, layer: Layer, prefix: str) -> None:
        """Name the modules of `layer`. A module that layers share takes its last name."""
        for name, module in layer.named_modules(prefix=prefix):
            self.module_names[module] = name

    def trace_module(
        self, module: Layer, layout: ChannelLayout, tied: ChannelLayout | None = None
    ) -> ChannelLayout:
        """Record the convolutions of `module` for the input `layout`, and return its output layout.

        `tied` is the layout that the output must have, as for a residual addition.
        """
        for ancestor in type(module).__mro__:
            if ancestor in _RULES:
                return _RULES[ancestor](self, module, layout, tied)
        raise TypeError(f"No dependency rule is registered for {type(module).__name__}.")

    def create_group(self, module: Layer, name: str, size: int) -> ChannelGroup:
        return ChannelGroup(f"{self.module_names[module]}.{name}", size)

    def trace_split(self, module: Layer, layout: ChannelLayout) -> ChannelLayout:
        """Trace `module.cv1`, whose output `module` splits into two equal groups."""
        halves = [self.create_group(module, f"half{index}", module.c) for index in range(2)]
        return list(self.trace_module(module.cv1, layout, halves))

    def split_group(self, group: ChannelGroup) -> ChannelLayout:
        """Replace `group` by its two halves in every layout, so that both are pruned equally."""
        halves = [ChannelGroup(f"{group.name}.half{index}", group.size // 2) for index in range(2)]

        def replace_group(layout: ChannelLayout) -> ChannelLayout:
            replaced: ChannelLayout = []
            for member in layout:
                replaced += halves if member == group else [member]
            return replaced

        for name, (input_layout, output_layout) in self.conv_layouts.items():
            self.conv_layouts[name] = replace_group(input_layout), replace_group(output_layout)
        for key, layout in self.vector_layouts.items():
            self.vector_layouts[key] = replace_group(layout)
        for index, layout in self.output_layouts.items():
            self.output_layouts[index] = replace_group(layout)
        return halves


@register_dependency_rule(nn.Conv2d, nn.ConvTranspose2d)
def _trace_convolution(
    graph: DependencyGraph, conv: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    name = graph.module_names[conv]
    is_depthwise = conv.groups == conv.in_channels > 1
    output_layout = layout if is_depthwise else tied or [ChannelGroup(name, conv.out_channels)]
    graph.conv_layouts[name] = layout, output_layout
    return output_layout


@register_dependency_rule(nn.Sequential)
def _trace_sequential(
    graph: DependencyGraph, sequence: Layer, layout: ChannelLayout, tied: ChannelLayout | None
) -> ChannelLayout:
    """Apply `tied` to the last dense convolution, which determines the output channels."""
    last_dense = next(filter(_has_dense_conv, reversed(sequence)), None)
    for module in sequence:
        layout = graph.trace_module(module, layout, tied if module is last_dense else None)
    return layout


def _has_dense_conv(module: nn.Module) -> bool:
    return any(getattr(child, "groups", None) == 1 for child in module.modules())

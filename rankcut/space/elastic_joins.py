"""Upsample-and-concatenate rows that accept any input size, built from stock modules.

Ultralytics pads images to the head's largest stride, and recomputes that stride whenever it trains
a model. If the coarsest detection level was dropped, the backbone's stride is larger, and an
upsampled feature map can be one cell larger than the lateral map that it is concatenated with.

An exported yaml therefore replaces such an `nn.Upsample` and `Concat` by an elastic join of four
stock rows. Two `nn.ZeroPad3d` rows pad each map with zeros for the other's channels, `Index`
declares the channel count, and `CBFuse` resizes one map to the other and adds them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from rankcut.space.yaml_format import YamlRow

ADDED_ROW_COUNT = 2
# The module and arguments of the four rows that are equivalent to an elastic join.
PLAIN_JOIN: list[YamlRow] = [
    ["nn.Upsample", [None, 2, "nearest"]],
    ["nn.Identity", []],
    ["nn.Identity", []],
    ["Concat", [1]],
]


def insert_elastic_joins(
    yaml_rows: Sequence[YamlRow], input_channels: Mapping[int, Sequence[int]]
) -> list[YamlRow]:
    """Return `yaml_rows` with an elastic join for each `Concat` index in `input_channels`."""
    new_indices = {
        index: index + ADDED_ROW_COUNT * sum(index >= join_index for join_index in input_channels)
        for index in range(len(yaml_rows))
    }
    new_rows: list[YamlRow] = []
    for index, yaml_row in enumerate(yaml_rows):
        yaml_row = _remap_sources(yaml_row, new_indices)
        if index not in input_channels:
            new_rows.append(yaml_row)
            continue
        coarse_source = new_rows.pop()[0]  # from the `nn.Upsample` row
        _, lateral_source = yaml_row[0]
        coarse_channels, lateral_channels = input_channels[index]
        new_rows += [
            [coarse_source, 1, "nn.ZeroPad3d", [[0, 0, 0, 0, 0, lateral_channels]]],
            [lateral_source, 1, "nn.ZeroPad3d", [[0, 0, 0, 0, coarse_channels, 0]]],
            # The empty index `()` selects the entire tensor.
            [-1, 1, "Index", [coarse_channels + lateral_channels, "()"]],
            [[len(new_rows), -1], 1, "CBFuse", ["[()]"]],
        ]
    return new_rows


def simplify_elastic_joins(yaml_rows: Sequence[YamlRow]) -> list[YamlRow]:
    """Return `yaml_rows` with the faster `PLAIN_JOIN` for each elastic join, at the same indices.

    The result requires images that are padded to the backbone's stride.
    """
    new_rows = list(yaml_rows)
    for end in _find_join_ends(yaml_rows):
        for index, module_and_args in enumerate(PLAIN_JOIN, end + 1 - len(PLAIN_JOIN)):
            new_rows[index] = [*yaml_rows[index][:2], *module_and_args]
    return new_rows


def remove_elastic_joins(yaml_rows: Sequence[YamlRow]) -> list[YamlRow]:
    """Invert `insert_elastic_joins`."""
    plain_rows = simplify_elastic_joins(yaml_rows)
    for end in _find_join_ends(yaml_rows):
        lateral_source = yaml_rows[end - ADDED_ROW_COUNT][0]
        plain_rows[end][0] = [-1, lateral_source]
    new_indices = {old: new for new, old in enumerate(get_architecture_indices(yaml_rows))}
    return [_remap_sources(plain_rows[index], new_indices) for index in new_indices]


def get_architecture_indices(yaml_rows: Sequence[YamlRow]) -> list[int]:
    """Return the indices of `yaml_rows`, except those of the rows that elastic joins added."""
    added_indices: set[int] = set()
    for end in _find_join_ends(yaml_rows):
        added_indices.update(range(end - ADDED_ROW_COUNT, end))
    return [index for index in range(len(yaml_rows)) if index not in added_indices]


def get_architecture_layers(model: Any) -> nn.Module:
    """Return a `DetectionModel`'s layers at those indices, with the state keys of a `Network`."""
    indices = get_architecture_indices([*model.yaml["backbone"], *model.yaml["head"]])
    return nn.ModuleDict({"model": nn.ModuleList(model.model[index] for index in indices)})


def _find_join_ends(yaml_rows: Sequence[YamlRow]) -> list[int]:
    return [index for index, row in enumerate(yaml_rows) if row[2:] == ["CBFuse", ["[()]"]]]


def _remap_sources(yaml_row: YamlRow, new_indices: Mapping[int, int]) -> YamlRow:
    sources, *other_fields = yaml_row
    if isinstance(sources, int):
        return [new_indices.get(sources, sources), *other_fields]
    return [[new_indices.get(source, source) for source in sources], *other_fields]

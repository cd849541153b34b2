"""The exported form of an architecture, in model.yaml and inside model.pt."""

import math
from collections.abc import Mapping
from typing import Any

import yaml

from rankcut.layers import get_layer_kind
from rankcut.layers.kind import LayerRole
from rankcut.space.arch import Arch
from rankcut.space.elastic_joins import get_architecture_indices, insert_elastic_joins
from rankcut.space.layer_spec import get_max_stride, trace_layers
from rankcut.space.yaml_config import serialize_arch, serialize_row
from rankcut.space.yaml_format import IMPORT_HINT, MODULE_PREFIX, STRIDE_KEY


def build_export_config(arch: Arch) -> dict[str, Any]:
    """Return a config that plain Ultralytics either builds correctly or rejects with a hint."""
    config = serialize_arch(arch)
    yaml_rows = config.pop("backbone") + config.pop("head")
    if get_max_stride(arch) > _get_head_stride(arch):
        config[STRIDE_KEY] = get_max_stride(arch)
    if is_trainable_without_rankcut(arch):
        concat_indices = [index + 1 for index in _find_deep_upsamples(arch)]
        input_channels = {index: arch.get_input_channels(index) for index in concat_indices}
        yaml_rows = insert_elastic_joins(yaml_rows, input_channels)
    else:
        if arch.is_stock:
            yaml_rows[-1] = serialize_row(arch.head, len(yaml_rows) - 1, stock=False)
        first_edited_row = next(row for row in yaml_rows if row[2].startswith(MODULE_PREFIX))
        first_edited_row[2] += IMPORT_HINT
    return config | {
        "backbone": yaml_rows[: arch.backbone_length],
        "head": yaml_rows[arch.backbone_length :],
    }


def is_trainable_without_rankcut(arch: Arch) -> bool:
    """Return whether plain Ultralytics can build the exported yaml, as `yolo train` must."""
    head_stride = _get_head_stride(arch)
    if not arch.is_stock or get_max_stride(arch) == head_stride:
        return arch.is_stock
    # Images are padded only to `head_stride`, so feature maps from that stride on can be odd-sized.
    for spec in trace_layers(arch)[:-1]:
        supports_odd_sizes = get_layer_kind(spec.row).supports_odd_sizes
        if max(spec.strides) >= head_stride and not supports_odd_sizes(spec.row):
            return False
    return all(_is_upsample_concat(arch, index) for index in _find_deep_upsamples(arch))


def _get_head_stride(arch: Arch) -> int:
    return max(trace_layers(arch)[-1].strides)


def _find_deep_upsamples(arch: Arch) -> list[int]:
    """Return the indices of the upsampling rows whose input stride exceeds every head stride."""
    return [
        index
        for index in arch.find_rows(LayerRole.UPSAMPLE)
        if trace_layers(arch)[index].strides[0] > _get_head_stride(arch)
    ]


def _is_upsample_concat(arch: Arch, index: int) -> bool:
    """Return whether row `index` is a 2x upsampling in the neck that an elastic join can replace.

    Its only consumer must be the next row, which concatenates it with one other feature map.
    """
    upsample, next_row = arch.rows[index : index + 2]
    consumers = [row for row in arch.rows if index in row.sources]
    return (
        index >= arch.backbone_length
        and upsample.args == (None, 2, "nearest")
        and consumers == [next_row]
        and get_layer_kind(next_row).role is LayerRole.CONCAT
        and len(next_row.sources) == 2
        and next_row.sources[0] == index
    )


def to_yaml(arch: Arch, notes: Mapping[int, str]) -> str:
    """Return the text of model.yaml: one numbered row per line, with `notes` by site."""
    config = build_export_config(arch)
    yaml_rows = config.pop("backbone") + config.pop("head")
    if is_trainable_without_rankcut(arch):
        requirement = "Plain Ultralytics builds this model."
    else:
        requirement = "Run `import rankcut` before building this model."
    lines = [
        f"# Written by rankcut. {requirement}",
        "# Widths and repeats are final: no scale applies.",
        yaml.safe_dump(config, sort_keys=False).rstrip(),
    ]
    sites = {index: site for site, index in enumerate(get_architecture_indices(yaml_rows))}
    for index, yaml_row in enumerate(yaml_rows):
        if index in (0, arch.backbone_length):
            lines += ["", "head:" if index else "backbone:", "  # [from, repeats, module, args]"]
        text = yaml.safe_dump(yaml_row, default_flow_style=True, width=math.inf).strip()
        lines.append(f"  - {text} # {_format_row_comment(index, sites.get(index), notes)}")
    return "\n".join(lines) + "\n"


def _format_row_comment(index: int, site: int | None, notes: Mapping[int, str]) -> str:
    if site is None:
        return f"{index}: added, so that this join takes any size"
    label = str(index) if index == site else f"{index} (site {site})"
    return f"{label}: {notes[site]}" if site in notes else label

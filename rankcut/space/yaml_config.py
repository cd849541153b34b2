"""Convert between an `Arch` and the config dict of an Ultralytics model yaml."""

import ast
import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn
from ultralytics.nn import tasks

from rankcut.errors import InputError
from rankcut.layers import HEAD_KINDS, UNSUPPORTED_MODULES, get_layer_kind
from rankcut.layers.kind import ModelScale
from rankcut.layers.row import Row, get_module_class
from rankcut.space.arch import IMAGE_CHANNELS, Arch
from rankcut.space.elastic_joins import remove_elastic_joins
from rankcut.space.yaml_format import (
    FORMAT_KEY,
    MODULE_PREFIX,
    YamlRow,
    get_stock_module_name,
    split_row,
)

YAML_FORMAT_VERSION = 1
MAX_ROWS = 300
MAX_REPEATS = 64
MAX_CLASSES = 10_000
TOP_LEVEL_EDITS = ("end2end", "nms_free")  # head edits that are stored as top-level yaml keys


def get_architecture_rows(config: Mapping[str, Any]) -> list[YamlRow]:
    """Return the rows of `config`, without those that rankcut added on export."""
    yaml_rows = [*config["backbone"], *config["head"]]
    return remove_elastic_joins(yaml_rows) if FORMAT_KEY in config else yaml_rows


def parse_arch(config: Mapping[str, Any]) -> Arch:
    """Return the architecture of `config`, with its scale applied to every row."""
    yaml_rows = get_architecture_rows(config)
    _validate_config(config, yaml_rows)
    arch = Arch(
        rows=tuple(_parse_row(index, yaml_row, config) for index, yaml_row in enumerate(yaml_rows)),
        backbone_length=len(config["backbone"]),
        class_count=config["nc"],
        reg_max=config.get("reg_max", 16),
        activation=config.get("activation"),
    )
    if FORMAT_KEY in config:
        arch = replace(arch, imgsz=config.get("imgsz"))
    head = arch.build_stock_head().with_edits(
        **dict(arch.head.edits),
        end2end=bool(config.get("end2end")) or arch.head_kind.is_v10,
        nms_free=bool(config.get("nms_free")),
    )
    return arch.with_row(-1, head)


def _validate_config(config: Mapping[str, Any], yaml_rows: list[YamlRow]) -> None:
    if len(yaml_rows) > MAX_ROWS:
        raise InputError(f"A model must have at most {MAX_ROWS} rows, got {len(yaml_rows)}.")
    if not 0 < config["nc"] <= MAX_CLASSES:
        raise InputError(f"A model must have 1 to {MAX_CLASSES:,} classes, got {config['nc']}.")
    head_module = get_stock_module_name(yaml_rows[-1][2])
    if head_module not in HEAD_KINDS:
        raise InputError(
            f"The head must be one of {', '.join(HEAD_KINDS)}, but the model ends in {head_module}."
        )
    if config.get("channels", IMAGE_CHANNELS) != IMAGE_CHANNELS:
        raise InputError(
            f"The input channel count must be {IMAGE_CHANNELS}, got {config['channels']}."
        )
    if config.get(FORMAT_KEY, YAML_FORMAT_VERSION) > YAML_FORMAT_VERSION:
        raise InputError("This model was written by a newer rankcut. Upgrade rankcut.")


def _parse_row(index: int, yaml_row: YamlRow, config: Mapping[str, Any]) -> Row:
    (sources, repeats, module, args), edits = split_row(yaml_row)
    _validate_module(index, module)
    depth_multiple, scale = _parse_scale(config)
    if isinstance(sources, int):
        sources = [sources]
    sources = tuple(index + source if source < 0 else source for source in sources)
    if repeats > 1:
        repeats = max(round(repeats * depth_multiple), 1)
    if not 0 < repeats <= MAX_REPEATS:
        raise InputError(f"Layer {index} must have 1 to {MAX_REPEATS} repeats, got {repeats}.")
    if not all(-1 <= source < index for source in sources):
        raise InputError(f"Layer {index} must read earlier layers, got {list(sources)}.")
    row = Row(sources, repeats, module, _freeze_value(args))
    row = row.with_edits(**{name: _freeze_value(value) for name, value in edits.items()})
    return get_layer_kind(row).resolve_row(row, scale)


def _validate_module(index: int, module: str) -> None:
    module_class = get_module_class(module)
    is_module = isinstance(module_class, type) and issubclass(module_class, nn.Module)
    if module in UNSUPPORTED_MODULES or not is_module:
        raise InputError(
            f"Layer {index} is a {module}, which rankcut does not support. Use Ultralytics' layers."
        )
    if not module.startswith("nn.") and not hasattr(tasks, module):
        raise InputError(
            f"Layer {index} is a {module}, which stock Ultralytics cannot build from a yaml. "
            "Replace or remove that row."
        )


def _parse_scale(config: Mapping[str, Any]) -> tuple[float, ModelScale]:
    """Return the depth multiple and the other scale settings of `config`."""
    name = "" if FORMAT_KEY in config else config.get("scale") or ""
    if scales := config.get("scales"):
        name = name or next(iter(scales))
        if name not in scales:
            raise InputError(f"`scale` must be one of {', '.join(scales)}, got {name!r}.")
        depth_multiple, width_multiple, max_channels = scales[name]
    else:
        depth_multiple = config.get("depth_multiple", 1.0)
        width_multiple = config.get("width_multiple", 1.0)
        max_channels = math.inf
    return depth_multiple, ModelScale(name, width_multiple, max_channels, config)


def _freeze_value(value: Any) -> Any:
    """Return a yaml value with literals in strings evaluated, and lists converted to tuples."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
    return tuple(map(_freeze_value, value)) if isinstance(value, list | tuple) else value


def _unfreeze_value(value: Any) -> Any:
    return [_unfreeze_value(item) for item in value] if isinstance(value, tuple) else value


def serialize_row(row: Row, index: int, stock: bool) -> YamlRow:
    """Return the yaml form of `row` at `index`. With `stock`, its edits are omitted."""
    is_head = row.module in HEAD_KINDS
    sources = [-1 if source == index - 1 and not is_head else source for source in row.sources]
    module = row.module
    args = _unfreeze_value(get_layer_kind(row).get_yaml_args(row))
    if not stock:
        module = MODULE_PREFIX + module
        args.append(
            {key: _unfreeze_value(value) for key, value in row.edits if key not in TOP_LEVEL_EDITS}
        )
    return [sources if len(sources) > 1 or is_head else sources[0], row.repeats, module, args]


def serialize_arch(arch: Arch) -> dict[str, Any]:
    """Return the config from which `parse_arch` reproduces `arch`."""
    yaml_rows = [
        serialize_row(row, index, stock=not row.edits) for index, row in enumerate(arch.rows[:-1])
    ]
    has_stock_head = arch.head == arch.build_stock_head()
    yaml_rows.append(serialize_row(arch.head, len(yaml_rows), stock=has_stock_head))
    optional_settings = {name: arch.head.get_edit(name) for name in TOP_LEVEL_EDITS}
    optional_settings |= {"activation": arch.activation, "imgsz": arch.imgsz}
    return {
        FORMAT_KEY: YAML_FORMAT_VERSION,
        "nc": arch.class_count,
        "reg_max": arch.reg_max,
        **arch.head_kind.get_yaml_settings(arch.head),
        **{name: value for name, value in optional_settings.items() if value},
        "backbone": yaml_rows[: arch.backbone_length],
        "head": yaml_rows[arch.backbone_length :],
    }

"""Validate a user's model yaml before any weights are allocated for it."""

from dataclasses import replace
from typing import Any

import torch

from rankcut.errors import InputError
from rankcut.layers import UNSUPPORTED_MODULES
from rankcut.layers.kind import LayerRole
from rankcut.space.arch import Arch
from rankcut.space.layer_spec import trace_layers
from rankcut.space.yaml_config import get_architecture_rows, parse_arch

MAX_PARAMETERS = 500_000_000


def parse_user_config(config: dict[str, Any]) -> Arch:
    """Return `parse_arch(config)`, with specific errors for common unsupported models."""
    for key in ("backbone", "head", "nc"):
        if key not in config:
            raise InputError(f"The model yaml has no `{key}` key, which is required.")
    yaml_rows = get_architecture_rows(config)
    if "anchors" in yaml_rows[-1][3]:
        raise InputError(
            "The head is anchor-based, but Ultralytics builds only anchor-free heads. "
            "Remove its `anchors` argument."
        )
    for index, (_, _, module, _) in enumerate(yaml_rows):
        if module in UNSUPPORTED_MODULES:
            raise InputError(
                f"Layer {index} is Ultralytics' {module}, which rankcut does not support."
            )
    return parse_arch(config)


def validate_arch(arch: Arch) -> None:
    """Raise unless the shapes of `arch` are consistent and its size is within the limits."""
    try:
        specs = trace_layers(arch)
    except RuntimeError:
        _validate_concat_strides(arch)
        raise
    with torch.device("meta"):
        layers = torch.nn.ModuleList(spec.build_layer() for spec in specs)
    parameter_count = sum(parameter.numel() for parameter in layers.parameters())
    if parameter_count > MAX_PARAMETERS:
        raise InputError(
            f"The model has {parameter_count:,} parameters; the limit is {MAX_PARAMETERS:,}."
        )
    if any(0 in spec.strides for spec in specs):
        raise InputError("A feature map is larger than the image. Check the upsampling rows.")


def _validate_concat_strides(arch: Arch) -> None:
    """Name the `Concat` whose inputs differ in stride. torch reports only a shape mismatch."""
    for index in arch.find_rows(LayerRole.CONCAT):
        sources = arch.rows[index].sources
        # A head on the same sources reports their strides without concatenating them.
        probe_rows = (*arch.rows[:index], replace(arch.head, sources=sources))
        strides = trace_layers(replace(arch, rows=probe_rows))[-1].strides
        if len(set(strides)) > 1:
            raise InputError(
                f"Layer {index} concatenates layers {list(sources)}, whose strides are "
                f"{list(strides)}. Its inputs must have the same stride."
            )

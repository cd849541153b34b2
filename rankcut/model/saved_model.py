"""Match a checkpoint's yaml to its layers. Where the two disagree, Ultralytics runs the layers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rankcut.blocks import head
from rankcut.errors import InputError
from rankcut.layers import get_layer_kind
from rankcut.layers.row import get_yaml_arguments
from rankcut.layers.sppf import SPPFKind
from rankcut.model.network import Network
from rankcut.model.verification import has_same_outputs
from rankcut.space.arch import Arch
from rankcut.space.elastic_joins import get_architecture_layers
from rankcut.space.layer_spec import get_max_stride
from rankcut.space.yaml_config import get_architecture_rows, parse_arch


def read_config(model: Any) -> dict[str, Any]:
    """Return the model's yaml, with the settings that can be stale taken from its layers."""
    convs = (module for module in model.modules() if isinstance(module, nn.Conv2d))
    config = dict(model.yaml)
    if config["backbone"][0][2] != "Focus":  # Focus stacks pixels into channels first
        config["channels"] = next(convs).in_channels
    if config.get("scales") and config.get("scale") not in config["scales"]:
        config["scale"] = ""
    for name in ("nc", "reg_max", "kpt_shape"):
        if hasattr(model.model[-1], name):
            config[name] = getattr(model.model[-1], name)
    units = (module for module in model.modules() if isinstance(module, Conv))
    activations = {type(unit.act): unit.act for unit in units if type(unit.act) is not nn.Identity}
    if len(activations) == 1:  # as after assigning Conv.default_act
        (activation,) = activations.values()
        if f".{type(activation).__name__}(" not in (config.get("activation") or "nn.SiLU()"):
            vars(activation).update(inplace=False)
            config["activation"] = f"nn.{activation!r}"
    return config


def iterate_candidate_archs(config: Mapping[str, Any], model: Any) -> Iterator[Arch]:
    """Yield the architectures that the yaml may have meant, starting with its own scale."""
    scales = config.get("scales") or dict.fromkeys("nm")  # "m" changes C3k2 rows by itself
    for scale in dict.fromkeys([config.get("scale"), *scales]):
        arch = parse_arch({**config, "scale": scale})
        arch = _match_pooling(_match_head(arch, model), model)
        yield arch
        # Earlier Ultralytics releases left a width unscaled if it equaled the class count.
        for index, (_, _, _, yaml_args) in enumerate(get_architecture_rows(config)):
            row = arch.rows[index]
            if row.sets_width and yaml_args[0] == arch.class_count:
                arch = arch.with_row(index, row.with_args(c2=arch.class_count))
        yield arch


def _match_head(arch: Arch, model: Any) -> Arch:
    """Return `arch` with the arguments and branch widths of the head of `model`."""
    layer = model.model[-1]
    names = get_yaml_arguments(arch.head.module).keys() - {"nc", "kpt_shape"}
    row = arch.head.with_args(**{name: getattr(layer, name) for name in names})
    if hasattr(layer, "kpt_shape"):
        row = row.with_args(kpt_shape=tuple(layer.kpt_shape))
    return arch.with_row(-1, row.with_edits(**head.describe_head(layer)))


def _match_pooling(arch: Arch, model: Any) -> Arch:
    """Return `arch` with explicit SPPF arguments where `model` has no activation in SPPF's cv1.

    Ultralytics 8.4.0 to 8.4.140 always omitted that activation. Later releases omit it only for
    a row with three or more arguments.
    """
    for index, (row, layer) in enumerate(zip(arch.rows, model.model, strict=False)):
        if isinstance(get_layer_kind(row), SPPFKind) and len(row.args) < 3:
            first = next((module for module in layer.modules() if isinstance(module, Conv)), None)
            if first and isinstance(first.act, nn.Identity):
                args = (row.width, row.get_arg("k"), 3, False)
                arch = arch.with_row(index, replace(row, args=args))
    return arch


def find_mismatch(arch: Arch, model: Any) -> str | None:
    """Describe the first tensor whose shape differs between `arch` and the saved `model`."""
    with torch.device("meta"):
        network = Network(arch)
    saved = get_architecture_layers(model)
    # fuse() sets training-only modules to None.
    removed_prefixes = tuple(
        f"{prefix}.{name}."
        for prefix, module in saved.named_modules()
        for name, child in module._modules.items()
        if child is None
    )
    expected, actual = _get_shapes(network.state_dict()), _get_shapes(saved.state_dict())
    for key in expected | actual:
        if expected.get(key) != actual.get(key) and not key.startswith(removed_prefixes):
            shapes = actual.get(key, "absent"), expected.get(key, "absent")
            return "{} is {} in the weights and {} in the yaml".format(key, *shapes)
    return None


def _get_shapes(state: Mapping[str, Tensor]) -> dict[str, list[int]]:
    return {key: list(tensor.shape) for key, tensor in state.items()}


@torch.no_grad()
def validate_outputs(network: Network, model: Any) -> None:
    """Raise if the scores differ. A yaml does not record a layer that was changed in code."""
    for key, tensor in network.state_dict().items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{key} contains NaN or infinity. Pass a checkpoint of an earlier epoch."
            )
    vars(model.model[-1]).update(export=False, shape=None)  # left by an export or a prediction
    if not has_same_outputs(model, network, 2 * get_max_stride(network.arch)):
        raise InputError(
            "The saved model's outputs differ from those of the model that its yaml defines. "
            "Declare any custom activation in the yaml."
        )


def read_class_names(names: Any, class_count: int) -> tuple[str, ...]:
    """Return the names by class index, from a list or a dict. The default name is the index."""
    pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
    names_by_index = {int(index): str(name) for index, name in pairs}
    indices = set(range(class_count))
    if indices - names_by_index.keys() and names_by_index.keys() - indices:
        raise InputError(
            f"The class names have the keys {min(names_by_index)} to {max(names_by_index)}, "
            f"but the head has the classes 0 to {class_count - 1}. Correct model.names."
        )
    return tuple(names_by_index.get(index, str(index)) for index in range(class_count))

"""Convert a checkpoint's records into plain values and stock modules."""

import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import nn
from ultralytics.nn.tasks import BaseModel

from rankcut.errors import InputError
from rankcut.files import to_json_compatible
from rankcut.model.safe_load import PickleRecord, read_records

LAYER_PACKAGES = ("torch.nn.modules.", "ultralytics.nn.modules.", "rankcut.blocks.")
RENAMED_LAYERS = {
    "ultralytics.nn.modules.block.Silence": nn.Identity,
    "ultralytics.nn.modules.conv.QuantConv2d": nn.Conv2d,  # its weights are floats
}
# The model attribute of ModelEMA, torch.compile, DataParallel, DistillationModel and YOLO.
WRAPPED_MODEL_KEYS = ("ema", "_orig_mod", "module", "student_model", "model")
# Hooks and `forward` overrides with these name prefixes do not change a model's outputs.
STOCK_CALLABLES = ("ultralytics.", "thop.", "builtins.getattr", "builtins.MethodType")
PROFILER_BUFFERS = ("total_ops", "total_params")  # thop leaves these in a model that it profiled


@dataclass(frozen=True)
class RawCheckpoint:
    model: Any  # a BaseModel with the saved layers in float32, and its `yaml` and `names`
    train_args: dict[str, Any]
    version: str | None
    epoch: int


def load_checkpoint_safely(path: Path) -> RawCheckpoint:
    """Load an Ultralytics checkpoint, or a model that `torch.save` wrote by itself."""
    content = read_records(path)
    is_bare_model = isinstance(content, PickleRecord) and not content.items
    entries = {"model": content} if is_bare_model else _get_items(content)
    attributes = _get_attributes(_unwrap_model(entries.get("ema") or entries.get("model")))
    convert = _Converter().convert
    model = BaseModel()
    model.model = convert(attributes["model"], is_layer=True)
    for name in ("yaml", "names", "save"):
        setattr(model, name, convert(attributes.get(name)))
    if not isinstance(model.yaml, dict):
        raise InputError("The saved model has no yaml. Pass the best.pt that training wrote.")
    train_args = convert(attributes.get("args") if is_bare_model else entries.get("train_args"))
    epoch = convert(entries.get("epoch"))
    return RawCheckpoint(
        model=model.float().eval(),
        train_args=to_json_compatible(train_args or {}),
        version=convert(entries.get("version")),
        epoch=-1 if epoch is None else epoch,
    )


def _get_items(mapping: Any) -> dict[Any, Any]:
    """Return the items of a dict, or of a record of a dict subclass."""
    if isinstance(mapping, PickleRecord):
        return mapping.items
    return mapping if isinstance(mapping, dict) else {}


def _get_attributes(record: PickleRecord) -> dict[str, Any]:
    """Return an object's attributes, including a module's children."""
    state = _get_items(record.state)
    return state | _get_items(state.get("_modules"))


def _unwrap_model(record: Any) -> PickleRecord:
    if not isinstance(record, PickleRecord) or record.items:
        raise InputError(
            "The file contains only a state dict, with no architecture. "
            "Pass the best.pt that training wrote."
        )
    if record.name.startswith("ultralytics.nn.tasks."):
        return record
    if record.name.startswith("models."):
        raise InputError(
            f"The file contains {record.name}, an anchor-based model from the YOLOv5 or YOLOv7 "
            "repository, which the ultralytics package cannot load either. "
            "Train an anchor-free model such as yolov5nu."
        )
    if record.name.endswith(".OptimizedModule") and record.args:
        return _unwrap_model(record.args[0])
    attributes = _get_attributes(record)
    key = next((key for key in WRAPPED_MODEL_KEYS if attributes.get(key)), None)
    if not key or not record.name.startswith(("torch.", "ultralytics.")):
        raise _create_unsupported_class_error(record.name)
    return _unwrap_model(attributes[key])


def _create_unsupported_class_error(name: str) -> InputError:
    return InputError(
        f"The file contains {name}, but rankcut loads only Ultralytics' own model classes. "
        "Pass unmodified weights, as Ultralytics' training wrote them."
    )


def _find_layer_class(name: str) -> type[nn.Module] | None:
    """Return the module class of that name in `LAYER_PACKAGES`. Nothing is imported."""
    if not name.startswith(LAYER_PACKAGES):
        return None
    module_name, _, class_name = name.rpartition(".")
    namespace = getattr(sys.modules.get(module_name), "__dict__", {})
    layer_class = RENAMED_LAYERS.get(name, namespace.get(class_name))
    is_module = isinstance(layer_class, type) and issubclass(layer_class, nn.Module)
    return layer_class if is_module else None


def _validate_callables(state: dict[str, Any]) -> None:
    hooks = _get_items(state.get("_forward_hooks")) | _get_items(state.get("_forward_pre_hooks"))
    for function in filter(None, (state.get("forward"), *hooks.values())):
        if not function.name.startswith(STOCK_CALLABLES):
            raise _create_unsupported_class_error(function.name)


class _Converter:
    """Convert each object once, so that shared modules stay shared."""

    def __init__(self) -> None:
        self.results: dict[int, Any] = {}

    def convert(self, value: Any, is_layer: bool = False) -> Any:
        """Return `value` without records. An unknown object is None, or an error if `is_layer`."""
        if is_layer and value is not None and not _find_layer_class(value.name):
            raise _create_unsupported_class_error(value.name)
        if id(value) not in self.results:
            self.results[id(value)] = self._convert_uncached(value)
        return self.results[id(value)]

    def _convert_uncached(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.convert(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return type(value)(map(self.convert, value))
        if isinstance(value, PickleRecord):
            if layer_class := _find_layer_class(value.name):
                return self._build_layer(layer_class, value)
            return self._build_value(value)
        return None if isinstance(value, type) else value

    def _build_value(self, record: PickleRecord) -> Any:
        args, state = record.args, record.state
        match record.name.split("."):
            case ["torch", "_utils", "_rebuild_tensor_v2"]:
                return torch._utils._rebuild_tensor(*args[:4])
            case ["torch", "_utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"]:
                return nn.Parameter(self.convert(args[0]), requires_grad=False)
            case ["torch", "Size"] | ["builtins", "set"]:
                return tuple(self.convert(args[0]))
            case ["pathlib", *_, class_name]:
                return str((PureWindowsPath if "Windows" in class_name else PurePosixPath)(*args))
            case ["_codecs", "encode"]:  # bytes in protocol 2
                return args[0].encode("latin-1")
            case ["numpy", *_, "scalar"]:
                return self._decode_array(args[0], args[1])[0]
            case ["numpy", *_, "_reconstruct"]:
                return self._decode_array(state[2], state[4])
            case ["omegaconf", *_]:  # train_args up to Ultralytics 8.0.11
                return self.convert(state.get("_content", state.get("_val")))
            case [*_, "IterableSimpleNamespace" | "SimpleNamespace" | "Namespace"]:
                return self.convert(state)
        is_mapping = record.items or record.name == "collections.OrderedDict"
        return self.convert(record.items) if is_mapping else None

    def _decode_array(self, dtype: PickleRecord, buffer: Any) -> list[Any]:
        """Return a NumPy array's elements as a flat list. An object array's are a list already."""
        content = self.convert(buffer)
        if isinstance(content, bytes):
            return np.frombuffer(content, str(dtype.args[0])).tolist()
        return content or [""]

    def _build_layer(self, layer_class: type[nn.Module], record: PickleRecord) -> nn.Module:
        state = record.state
        _validate_callables(state)
        layer = layer_class.__new__(layer_class)
        nn.Module.__init__(layer)
        ignored = {*vars(layer), "forward"}  # torch's bookkeeping, such as hooks, starts empty
        attributes = {name: self.convert(state[name]) for name in state.keys() - ignored}
        buffers = self.convert(state["_buffers"])
        transient = {*self.convert(state["_non_persistent_buffers_set"]), *PROFILER_BUFFERS}
        children = _get_items(state["_modules"])
        attributes["_parameters"] = self.convert(state["_parameters"])
        attributes["_buffers"] = {name: buffers[name] for name in buffers if name not in transient}
        attributes["_modules"] = {
            name: self.convert(child, is_layer=True) for name, child in children.items()
        }
        layer.__setstate__(attributes)
        return layer

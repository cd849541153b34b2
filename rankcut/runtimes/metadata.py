"""The metadata of an Ultralytics export, in each form that releases since 8.0 have written.

- Early 8.0 releases record only `stride` and `names`.
- `args` and `channels` appear during 8.3, `end2end` in 8.4.0 and `head` during 8.4.
- `args` has the flags `half` and `int8` until `quantize` replaces them during 8.4.
- ONNX stores every value as text, and JSON stores class indices as text.
"""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ultralytics.nn.backends.base import BaseBackend

from rankcut.errors import InputError
from rankcut.runtimes.runtime import InputShape, Precision
from rankcut.tasks import TASKS

REQUIRED_KEYS = ("names", "imgsz", "task")
PRECISIONS: dict[Any, Precision] = {8: "int8", "w8a16": "int8", "w8a32": "int8", 16: "fp16"}
REEXPORT_HINT = "Export its .pt again with a current Ultralytics, or compare the .pt."


@dataclass(frozen=True)
class ExportMetadata:
    task: str
    names: tuple[str, ...]
    shape: InputShape
    batch: int
    reduced_precision: Precision | None  # None in float32, and where it was not recorded
    is_end_to_end: bool  # False too where it was not recorded
    has_nms: bool
    keypoint_shape: tuple[int, ...]  # keypoints, and values per keypoint


def read_metadata(path: Path) -> ExportMetadata:
    entries = BaseBackend.read_metadata(path)
    if missing_keys := [key for key in REQUIRED_KEYS if key not in entries]:
        release = f" by Ultralytics {entries['version']}" if "version" in entries else ""
        raise InputError(
            f"{path} was exported{release} without the metadata {', '.join(missing_keys)}, so its "
            f"classes, input size and task are not all known. {REEXPORT_HINT}"
        )
    try:
        _validate_model_kind(path, entries)
        return _parse_entries(entries)
    except (ValueError, SyntaxError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} has invalid metadata: {error!r}. {REEXPORT_HINT}") from error


def _validate_model_kind(path: Path, entries: dict[str, Any]) -> None:
    if entries["task"] not in TASKS:
        raise InputError(
            f"{path} is a model for the task {entries['task']!r}. "
            f"The supported tasks are {', '.join(TASKS)}."
        )
    if entries.get("head") == "RTDETRDecoder":
        raise InputError(f"{path} is an RT-DETR model. Only YOLO heads are supported.")
    if (channel_count := int(entries.get("channels", 3))) != 3:
        raise InputError(f"{path} has channels={channel_count}. Only 3 channels are supported.")


def _parse_entries(entries: dict[str, Any]) -> ExportMetadata:
    def get_value(key: str, default: Any = None) -> Any:
        value = entries.get(key, default)
        return ast.literal_eval(value) if isinstance(value, str) else value

    arguments = get_value("args", {})
    imgsz = get_value("imgsz")
    height, width = (imgsz, imgsz) if isinstance(imgsz, int) else (imgsz[0], imgsz[-1])
    return ExportMetadata(
        task=entries["task"],
        names=_parse_names(get_value("names")),
        shape=(height, width),
        batch=get_value("batch", 1),
        reduced_precision=_parse_precision(arguments),
        is_end_to_end=bool(get_value("end2end")),
        has_nms=bool(arguments.get("nms")),
        keypoint_shape=tuple(get_value("kpt_shape", ())),
    )


def _parse_names(names: dict[Any, Any] | list[Any]) -> tuple[str, ...]:
    items = names.items() if isinstance(names, dict) else enumerate(names)
    names_by_index = {int(index): str(name) for index, name in items}
    if sorted(names_by_index) != list(range(len(names))):
        raise ValueError(
            f"the keys of names are {sorted(names_by_index)}, not 0 to {len(names) - 1}"
        )
    return tuple(names_by_index[index] for index in range(len(names)))


def _parse_precision(arguments: dict[str, Any]) -> Precision | None:
    if arguments.get("int8"):
        return "int8"
    return "fp16" if arguments.get("half") else PRECISIONS.get(arguments.get("quantize"))

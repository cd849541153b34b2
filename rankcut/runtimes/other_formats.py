"""Ultralytics' formats that rankcut can write, but cannot run or evaluate."""

from pathlib import Path

from ultralytics import YOLO
from ultralytics.engine.exporter import FP16_FORMATS, FP32_UNSUPPORTED_FORMATS, export_formats

from rankcut.errors import InputError
from rankcut.runtimes import find_runtime_by_format
from rankcut.runtimes.exporter import export_with_ultralytics
from rankcut.runtimes.runtime import ConversionOptions, Precision

_FORMAT_TABLE = export_formats()
SUFFIXES = dict(zip(_FORMAT_TABLE["Argument"][1:], _FORMAT_TABLE["Suffix"][1:], strict=True))
INT8_ONLY_FORMATS = FP32_UNSUPPORTED_FORMATS - FP16_FORMATS


def get_default_precision(format: str) -> Precision:
    return "fp16" if format in FP32_UNSUPPORTED_FORMATS else "fp32"


def find_other_format(path: Path) -> str | None:
    """Return the format of `path` if no runtime reads it, such as qnn for `model_qnn.onnx`."""
    formats = [format for format, suffix in SUFFIXES.items() if path.name.endswith(suffix)]
    if not formats:
        return None
    formats.sort(key=lambda format: len(SUFFIXES[format]))
    most_specific = formats[-1]
    return None if find_runtime_by_format(most_specific) else most_specific


def export_other_format(checkpoint_path: Path, format: str, conversion: ConversionOptions) -> Path:
    if format not in SUFFIXES:
        raise InputError(f"Unknown format {format!r}. Choose from yolo, {', '.join(SUFFIXES)}.")
    if conversion.precision == "int8" or format in INT8_ONLY_FORMATS:
        reason = f"{format} is always quantized, and " if format in INT8_ONLY_FORMATS else ""
        raise InputError(
            f"{reason}rankcut exports no int8 for {format}, because it cannot evaluate the file. "
            "To calibrate on your images, export model.pt and run `yolo export model=model.pt "
            f"format={format} quantize=8 data=YOUR_DATA.yaml split=train`, then `yolo val`."
        )
    return export_with_ultralytics(YOLO(checkpoint_path), format, conversion)

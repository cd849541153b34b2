"""Subclasses of Ultralytics' exporter, and the translation of its errors to `InputError`."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import onnx
from torch import nn
from ultralytics.engine import exporter
from ultralytics.utils.export.onnx import add_onnx_metadata, onnx_to_fp16
from ultralytics.utils.export.torchscript import torch2exported_program
from ultralytics.utils.files import file_size

from rankcut.errors import InputError
from rankcut.runtimes.embedded_nms import EmbeddedNMS
from rankcut.runtimes.onnx_graph import export_to_onnx
from rankcut.runtimes.runtime import NMS_CONFIDENCE, NMS_IOU, ConversionOptions


class CheckedExporter(exporter.Exporter):
    """An exporter that raises where Ultralytics would change the head, NMS or precision."""

    def __init__(
        self, format: str, conversion: ConversionOptions, one_to_one: bool, **options: Any
    ) -> None:
        self.conversion = conversion
        self.one_to_one = one_to_one
        self.has_nms = conversion.nms and not one_to_one
        self.bit_width = 16 if conversion.precision == "fp16" else 32
        super().__init__(
            overrides={
                "format": format,
                "imgsz": list(conversion.shape),
                "batch": conversion.batch,
                "dynamic": conversion.dynamic,
                "nms": False if one_to_one else self.has_nms or None,  # False selects one-to-one
                "conf": NMS_CONFIDENCE,
                "iou": NMS_IOU,
                "max_det": conversion.max_detections,
                "opset": conversion.opset,
                "quantize": self.bit_width,
                "verbose": False,
                **options,
            }
        )
        self.add_callback("on_export_start", type(self).validate_arguments)
        self.add_callback("on_export_start", type(self).remove_date)

    def validate_arguments(self) -> None:
        """Check the arguments after Ultralytics overrides them, before it reads any dataset."""
        format = self.args.format
        if self.metadata["end2end"] != self.one_to_one:
            evaluated_head = "one-to-one" if self.one_to_one else "one-to-many"
            other_head = "one-to-many" if self.one_to_one else "one-to-one"
            raise InputError(
                f"--format {format} would export the {other_head} head, but the {evaluated_head} "
                f"head was evaluated. Search with --head {other_head}, or use another format."
            )
        if bool(self.args.nms) != self.has_nms:
            raise InputError(
                f"--format {format} cannot embed NMS in this model. Omit --nms."
                if self.has_nms
                else f"--format {format} always embeds NMS. Pass --nms."
            )
        if (self.args.quantize or 32) != self.bit_width:
            raise InputError(
                f"--format {format} would export this model with quantize={self.args.quantize}, "
                f"not in {self.conversion.precision}. Use another --precision or format."
            )

    def remove_date(self) -> None:
        """Remove the date from the metadata, so that a repeated export has identical bytes."""
        del self.metadata["date"]


class ProgramExporter(CheckedExporter):
    """An exporter that writes ONNX and `.pt2` with `torch.export` instead of TorchScript."""

    def __init__(
        self, format: str, conversion: ConversionOptions, one_to_one: bool, **options: Any
    ) -> None:
        self.embeds_nms = conversion.nms and not one_to_one
        super().__init__(format, replace(conversion, nms=False), one_to_one, **options)

    def export_pt2(self) -> Path:
        path = self.file.with_suffix(".pt2")
        module = self._prepare_module()
        torch2exported_program(module, self.im, path, self.conversion.dynamic, self.metadata)
        return path

    def export_onnx(self) -> Path:
        module = self._prepare_module()
        model = export_to_onnx(module, self.im, self.conversion.opset, self.conversion.dynamic)
        add_onnx_metadata(model, self.metadata)
        if self.conversion.precision == "fp16":
            model = onnx_to_fp16(model, nms=self.embeds_nms)
        path = self.file.with_suffix(".onnx")
        onnx.save(model, path)
        return path

    def _prepare_module(self) -> nn.Module:
        """Return the module to trace, and record in the metadata whether it embeds NMS."""
        if not self.embeds_nms:
            return self.model
        self.metadata["args"]["nms"] = True
        return EmbeddedNMS(self.model, self.conversion).eval()


def export_with_ultralytics(
    model: Any, format: str, conversion: ConversionOptions, **options: Any
) -> Path:
    """Export the `YOLO` `model` in fp32 or fp16. For INT8, the runtime quantizes the result."""
    exporter_class = ProgramExporter if format in ("onnx", "pt2") else CheckedExporter
    try:
        # Ultralytics rejects an export below 0.1 MB as corrupt, but a pruned model can be smaller.
        with patch.object(exporter, "file_size", lambda path: max(file_size(path), 1)):
            run_export = exporter_class(format, conversion, model.model.end2end, **options)
            return Path(run_export(model.model))
    except InputError:
        raise
    except ImportError as error:
        package = (error.name or str(error)).partition(".")[0]
        raise InputError(
            f"Exporting to {format} needs the package {package}. Install it, and export again."
        ) from error
    except (AssertionError, ValueError) as error:
        raise InputError(
            f"Ultralytics cannot export to {format} here: {' '.join(str(error).split())}"
        ) from error

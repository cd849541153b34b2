"""Export a checkpoint with Ultralytics' own exporter."""

import shutil
from dataclasses import replace
from pathlib import Path

from ultralytics import YOLO

from benchmarks.context import BenchmarkContext
from rankcut.deploy.conversion import compute_input_shape
from rankcut.runtimes import DeploymentTarget


def export_with_ultralytics(
    context: BenchmarkContext,
    name: str,
    checkpoint: Path,
    image_size: int,
    target: DeploymentTarget,
) -> dict:
    """Export with the aspect ratio of rankcut's files. INT8 is calibrated on the training split."""

    def export_copy() -> dict:
        # The exporter writes next to the checkpoint.
        copy = context.output_directory / "files" / f"{name}-{target.precision}" / "model.pt"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint, copy)
        arch = replace(context.baseline.network.arch, imgsz=image_size)
        shape = list(compute_input_shape(arch, context.proportions))
        options = {
            "fp32": {},
            "fp16": {"quantize": 16},
            "int8": {"quantize": 8, "data": context.ultralytics_data, "split": "train"},
        }[target.precision]
        path = YOLO(copy).export(format=target.runtime.format, imgsz=shape, device="cpu", **options)
        return {"file": str(Path(path).relative_to(context.output_directory))}

    return context.measure_once(f"export {name} for {target}", export_copy)

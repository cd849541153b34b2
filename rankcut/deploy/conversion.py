"""Compute an export's input shape, and load a temporary export for measurement."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rankcut.data.dataset import Sample
from rankcut.model.checkpoint import Checkpoint, serialize_checkpoint
from rankcut.runtimes import DeploymentTarget
from rankcut.runtimes.convert import convert_checkpoint
from rankcut.runtimes.exported_model import ExportedModel
from rankcut.runtimes.runtime import ConversionOptions, InputShape
from rankcut.space.arch import Arch
from rankcut.space.layer_spec import REFERENCE_IMGSZ, get_input_size_multiple

Proportions = tuple[float, float]  # height and width, as fractions of the larger of the two
SQUARE_PROPORTIONS = (1.0, 1.0)


def compute_proportions(samples: Sequence[Sample]) -> Proportions:
    """Return the smallest proportions that contain every image, resized to a longer edge of 1."""
    height = max(sample.height / max(sample.height, sample.width) for sample in samples)
    width = max(sample.width / max(sample.height, sample.width) for sample in samples)
    return height, width


def compute_input_shape(arch: Arch, proportions: Proportions) -> InputShape:
    """Return the letterboxed input shape of `arch`, such as (384, 640) for 16:9 at 640 px."""
    multiple = get_input_size_multiple(arch)
    image_size = arch.imgsz or REFERENCE_IMGSZ
    height, width = (
        math.ceil(round(image_size * fraction) / multiple) * multiple for fraction in proportions
    )
    return height, width


def convert_and_load(
    checkpoint: Checkpoint,
    target: DeploymentTarget,
    conversion: ConversionOptions,
    fast_dfl: bool = True,
) -> ExportedModel:
    """Return `checkpoint` loaded in the runtime of `target`. Its temporary files are deleted."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        checkpoint_path = Path(directory, "model.pt")
        checkpoint_path.write_bytes(serialize_checkpoint(checkpoint))
        model_path = convert_checkpoint(checkpoint_path, target.runtime, conversion, fast_dfl)
        return ExportedModel.from_path(model_path, target.threads)


def load_stock_export(
    checkpoint: Checkpoint,
    target: DeploymentTarget,
    shape: InputShape,
    max_detections: int = ConversionOptions.max_detections,
) -> ExportedModel:
    """Return `checkpoint` as Ultralytics would export it: in fp32, and without `FastDFL`."""
    conversion = ConversionOptions(shape, max_detections=max_detections)
    return convert_and_load(checkpoint, target, conversion, fast_dfl=False)

"""PyTorch running a `torch.export` program, on the GPU if one is available."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankcut.errors import InputError
from rankcut.runtimes.exporter import export_with_ultralytics
from rankcut.runtimes.runtime import ConversionOptions, InferenceFunction, Runtime


def convert_model(model: Any, conversion: ConversionOptions) -> Path:
    if conversion.precision == "fp32":
        return export_with_ultralytics(model, "pt2", conversion)
    if not torch.cuda.is_available():
        raise InputError("torch in fp16 needs a CUDA GPU. Pass --precision fp32.")
    return export_with_ultralytics(model, "pt2", conversion, device=torch.device("cuda"))


def load_model(path: str, precision: str, threads: int) -> InferenceFunction:
    import torch
    import torchvision  # noqa: F401 (registers the NMS operator)
    from torch.export.passes import move_to_device_pass

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    program = move_to_device_pass(torch.export.load(path), device)
    model = program.module(check_guards=False)  # a dynamic program's guards reject batch size 1

    @torch.no_grad()
    def run_inference(images: np.ndarray) -> list[np.ndarray]:
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(threads)
        outputs = model(torch.from_numpy(images).to(device, dtype))
        torch.set_num_threads(previous_thread_count)
        if torch.is_tensor(outputs):
            outputs = [outputs]
        return [output.cpu().numpy() for output in outputs]

    return run_inference


TORCH = Runtime(
    name="torch",
    title="torch",
    format="pt2",
    suffix=".pt2",
    precisions=("fp32", "fp16"),
    packages=(),
    convert_model=convert_model,
    load_model=load_model,
    uses_gpu=lambda: torch.cuda.is_available(),
    can_execute_code=True,
)

"""Use exported models with plain Ultralytics, in a process that cannot import rankcut.

Arguments: a directory with one subdirectory per model, and a data yaml. Writes outcomes.json there.
"""

import json
import sys
from pathlib import Path

sys.modules["rankcut"] = None  # importing it now fails, as if it were not installed

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.nn import tasks  # noqa: E402

FRAME = np.zeros((720, 1280, 3), np.uint8)


def reject_install(name):
    raise SystemExit(f"Ultralytics tried to install {name}")


def predict_and_export(path):
    """Predict, export at a fixed and a dynamic size, and return the fixed export's input size.

    Each step raises if the model does not accept its image size.
    """
    YOLO(path).predict(FRAME, imgsz=200, augment=True)
    fixed = YOLO(path).export(format="onnx", imgsz=[72, 136], simplify=False)
    shape = onnxruntime.InferenceSession(fixed).get_inputs()[0].shape[2:]
    dynamic = YOLO(path).export(format="onnx", imgsz=64, dynamic=True, simplify=False)
    YOLO(dynamic).predict(FRAME, imgsz=128)
    return shape


def train_model(path, data):
    model = YOLO(path)
    settings = {
        "optimizer": "SGD",
        "lr0": 1e-9,
        "warmup_bias_lr": 0,
        "fraction": 0.1,
        "plots": False,
        "workers": 0,
    }
    model.train(data=data, epochs=1, device="cpu", save_dir=str(path.parent / "more"), **settings)
    return model.trainer.last


def run_checks(path, data):
    image = torch.load(path.parent.parent / "image.pt")
    torch.save(YOLO(path).model(image)[0], path.with_name("output.pt"))
    outcome = {
        "size": predict_and_export(path),
        "map": YOLO(path).val(data=data, plots=False, workers=0).box.map,
    }
    try:
        return outcome | {"trained size": predict_and_export(train_model(path, data))}
    except KeyError as error:
        return outcome | {"stopped": str(error)}


if __name__ == "__main__":
    tasks.check_requirements = reject_install
    directory, data = Path(sys.argv[1]), sys.argv[2]
    model_paths = sorted(directory.glob("*/model.pt"))
    outcomes = {path.parent.name: run_checks(path, data) for path in model_paths}
    (directory / "outcomes.json").write_text(json.dumps(outcomes))

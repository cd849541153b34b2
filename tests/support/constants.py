"""Settings that the fixtures and the tests share."""

from pathlib import Path

import torch

from rankcut.data import demo

REPOSITORY_ROOT = Path(__file__).parents[2]
RELEASED_RUNS = REPOSITORY_ROOT / "tests/released"
CPU = torch.device("cpu")
IMAGE_SIZE = 64
RECIPE = demo.RECIPE | {"imgsz": IMAGE_SIZE, "epochs": 16}
QUICK_SETTINGS = {
    "proxy_epochs": 0.5,
    "final_epochs": 1,
    "max_drop": 3,
    "trials": 4,
    "device": "cpu",
}
OPTUNA_SETTINGS = QUICK_SETTINGS | {"strategy": "optuna", "trials": 9, "budget": "flops=0.7"}

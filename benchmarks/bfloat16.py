"""Give the peers bfloat16 training on a CPU, which rankcut uses and Ultralytics refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_map_only
from ultralytics.engine import trainer
from ultralytics.nn.tasks import BaseModel

from rankcut.device.optimizations import Optimization, get_enabled_optimizations


def autocast(device: torch.device) -> torch.autocast:
    """Return an autocast that is enabled wherever rankcut trains in 16 bits."""
    is_enabled = Optimization.MIXED_PRECISION in get_enabled_optimizations(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_enabled)


@contextmanager
def enable_bfloat16_training(device: torch.device) -> Iterator[None]:
    stock_loss = BaseModel.loss

    def compute_float32_loss(model: BaseModel, batch: dict, preds: object = None) -> tuple:
        """Box coordinates need more precision than bfloat16 has."""
        outputs = model(batch["img"]) if preds is None else preds
        float_outputs = tree_map_only(torch.Tensor, torch.Tensor.float, outputs)
        with torch.autocast(device.type, enabled=False):
            return stock_loss(model, batch, float_outputs)

    with (
        patch.object(trainer, "autocast", lambda *args, **kwargs: autocast(device)),
        patch.object(BaseModel, "loss", compute_float32_loss),
    ):
        yield

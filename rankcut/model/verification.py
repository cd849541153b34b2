"""Verify that an Ultralytics model computes the same function as a `Network`."""

from collections.abc import Callable
from typing import Any

import torch

from rankcut.model.network import Network
from rankcut.tasks.outputs import Prediction

LOGIT_TOLERANCE = 1e-3  # both relative and absolute


@torch.no_grad()
def has_same_outputs(
    model: Any,
    network: Network,
    image_size: int,
    matches: Callable[[Any, Prediction], bool] | None = None,
) -> bool:
    """Return whether `model` and `network`, in eval mode, agree on a seeded noise image.

    `matches` compares `model`'s outputs with `network`'s prediction. The default compares the class
    logits, which do not depend on postprocessing settings that a checkpoint's head may carry.
    """
    generator = torch.Generator().manual_seed(0)
    image = torch.rand(1, 3, image_size, image_size, generator=generator)
    outputs = model(image)
    prediction = network(image)
    if matches:
        return matches(outputs, prediction)
    raw_outputs = outputs[1]
    logits = raw_outputs.get(network.branch, raw_outputs)["scores"].mT
    return torch.allclose(prediction.logits, logits, rtol=LOGIT_TOLERANCE, atol=LOGIT_TOLERANCE)

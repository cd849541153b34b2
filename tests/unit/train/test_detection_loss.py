from contextlib import nullcontext

import pytest
import torch

from rankcut.measure.divergence import Divergence
from rankcut.model.checkpoint import build_untrained_network, read_arch
from rankcut.train.activation_statistics import fold_batch_norm
from rankcut.train.detection_loss import compute_detection_loss
from tests.support.constants import IMAGE_SIZE


@pytest.mark.parametrize("model", ["yolov8n.yaml", "yolo26n.yaml"])
def test_training_step_never_synchronizes_with_host(model, monkeypatch):
    """Reading a tensor's value would break CUDA graph capture. On the meta device it raises."""
    # autocast rejects the meta device.
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    device = torch.device("meta")
    network = build_untrained_network(read_arch(model, 3)).to_device(device)
    images = torch.empty(2, 3, IMAGE_SIZE, IMAGE_SIZE, device=device)
    labels = torch.empty(2, 4, 5, device=device)
    divergence = Divergence(torch.ones(3, device=device))
    with fold_batch_norm(network):
        predictions = network.predict_all_branches(images)
    loss = sum(
        compute_detection_loss(prediction, labels, branch)[0] + divergence(prediction, prediction)
        for branch, prediction in predictions.items()
    )
    loss.backward()
    assert all(weight.grad is not None for weight in network.parameters() if weight.requires_grad)

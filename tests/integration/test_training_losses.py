"""rankcut's label losses against Ultralytics' own."""

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.ops import xyxy2xywh

from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from rankcut.device import selection
from rankcut.model.checkpoint import (
    build_untrained_network,
    read_arch,
    read_checkpoint,
    to_ultralytics_model,
)
from rankcut.train import assignment
from rankcut.train.baseline import _compute_mixed_precision_loss
from rankcut.train.detection_loss import compute_detection_loss
from tests.support.constants import CPU, IMAGE_SIZE

BATCH_SIZE = 8


@pytest.fixture(scope="module")
def image_cache(data):
    return ImageCache(read_dataset(data).splits["train"], IMAGE_SIZE, CPU)


def to_ultralytics_batch(images, labels):
    is_object = labels.any(2)
    rows = labels[is_object]
    return {
        "img": images,
        "batch_idx": is_object.nonzero()[:, 0],
        "cls": rows[:, 0],
        "bboxes": xyxy2xywh(rows[:, 1:]) / IMAGE_SIZE,
    }


def to_trainable_model(network):
    model = to_ultralytics_model(network).train()
    model.args = get_cfg()
    return model


@pytest.mark.parametrize(
    ("yaml_name", "branch"),
    [(None, "one2many"), ("yolo26n.yaml", "one2many"), ("yolo26n.yaml", "one2one")],
)
def test_detection_loss_equals_ultralytics(yaml_name, branch, weights, image_cache, monkeypatch):
    monkeypatch.setattr(assignment, "MAX_PAIRS", 2000)  # so that the boxes take several passes
    torch.manual_seed(0)
    if yaml_name:
        network = build_untrained_network(read_arch(yaml_name, 3))
    else:
        network = read_checkpoint(weights).network
    model = to_trainable_model(network)
    images, labels = next(generate_batches(image_cache, BATCH_SIZE, Augmentation(), 0))
    outputs = model(images)
    top_k = (7, 1) if branch == "one2one" else (10,)
    criterion = v8DetectionLoss(model, *top_k)
    loss_terms = criterion(outputs.get(branch, outputs), to_ultralytics_batch(images, labels))[0]
    expected = loss_terms.sum().item() / BATCH_SIZE

    prediction = network.train().predict_all_branches(images)[branch]
    loss, weight = compute_detection_loss(prediction, labels, branch)
    assert (loss / weight.clamp(min=1)).item() == pytest.approx(expected, rel=2e-3)


def test_bfloat16_applies_to_network_but_not_loss(weights, image_cache, monkeypatch):
    model = to_trainable_model(read_checkpoint(weights).network)
    batches = generate_batches(image_cache, BATCH_SIZE, Augmentation(scale=0.2, mosaic=0), 0)
    batch = to_ultralytics_batch(*next(batches))
    float32_loss = model.loss(batch)[0].sum().item()
    monkeypatch.setattr(selection, "get_training_dtype", lambda device: torch.bfloat16)
    mixed_loss = _compute_mixed_precision_loss(model, batch)[0].sum()
    assert mixed_loss.dtype == torch.float32
    assert mixed_loss.item() != float32_loss
    assert mixed_loss.item() == pytest.approx(float32_loss, rel=0.1)

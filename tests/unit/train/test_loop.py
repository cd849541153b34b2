import itertools

import pytest
import torch

from rankcut.train.loop import DivergedError, TrainingOptions, train_module

pytestmark = pytest.mark.quick


def train_conv(loss_factor, steps, options):
    conv = torch.nn.Conv2d(8, 8, 1)
    batches = itertools.repeat((torch.ones(1, 8, 1, 1),))
    return train_module(conv, lambda x: conv(x).sum() * loss_factor, batches, steps, 1e-3, options)


def test_expired_deadline_stops_training_after_one_step():
    assert train_conv(1, steps=10**6, options=TrainingOptions(deadline=0)) == 1


def test_nan_loss_raises_diverged_error():
    with pytest.raises(DivergedError):
        train_conv(torch.nan, steps=2, options=TrainingOptions())

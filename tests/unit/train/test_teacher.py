from dataclasses import replace

import pytest

from rankcut.engine.worker import Worker
from tests.support.constants import CPU
from tests.support.small_model import relabel_with_rare_class


def test_rare_class_has_higher_weight(worker_config):
    samples = relabel_with_rare_class(worker_config.splits.train)
    config = replace(worker_config, splits=replace(worker_config.splits, train=samples))
    class_weights = Worker(config, CPU).cache.teacher.divergence.class_weights
    assert class_weights.tolist() == pytest.approx([1, 1, 4], abs=0.1)

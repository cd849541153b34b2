"""Comparing two evaluated models."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from pydantic_core import to_json

from rankcut.measure import latency
from rankcut.measure.ap import compute_box_ap
from rankcut.measure.comparison import Comparison, compare_evaluated_models
from rankcut.measure.evaluated_model import EvaluatedModel
from rankcut.measure.matching import DetectionLimits
from rankcut.model.checkpoint import Checkpoint, read_arch
from rankcut.model.network import Network
from tests.support.constants import CPU
from tests.support.datasets import build_box_grid


@pytest.mark.usefixtures("fake_timer", "ultralytics_guard")
def test_comparison_reports_class_changes_and_latency(tiny_yaml, monkeypatch):
    sample, rows = build_box_grid(140, [0, 1] * 70)
    samples = [sample] * 5

    def build_evaluated_model(arch, detections):
        checkpoint = Checkpoint(Network(arch), ("detected", "missed", "unlabeled"), {})
        score = compute_box_ap(samples, [detections] * 5, 3)
        return EvaluatedModel.from_checkpoint(checkpoint, [score], CPU)

    arch = read_arch(tiny_yaml)
    before = build_evaluated_model(arch, rows)
    after = build_evaluated_model(replace(arch, reg_max=4), rows[::2])
    timings = np.array([[10.0] * 11, np.linspace(4, 6, 11)])
    monkeypatch.setattr(latency, "measure_interleaved", lambda *arguments: timings)
    comparison = compare_evaluated_models(before, after, samples, "test")

    assert comparison.unjudged_classes == ("unlabeled",)
    assert comparison.worse_classes == ("missed",)
    assert (comparison.after.precision, comparison.after.recall) == (100, 50)
    assert comparison.detection_cap == DetectionLimits(300, 200)
    assert astuple(comparison.after.latency_spread) == pytest.approx((5, 4.2, 5.8))
    assert astuple(comparison.latency_share) == pytest.approx((0.5, 0.42, 0.58))
    assert TypeAdapter(Comparison).validate_json(to_json(comparison)) == comparison

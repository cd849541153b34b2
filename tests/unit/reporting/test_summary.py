"""The verdict and the recommendation, for comparisons of synthetic detections."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rankcut.measure.ap import compute_box_ap
from rankcut.measure.comparison import compare_evaluated_models
from rankcut.measure.evaluated_model import EvaluatedModel
from rankcut.measure.interval import Interval
from rankcut.model.checkpoint import Checkpoint, read_arch
from rankcut.model.network import Network
from rankcut.reporting.summary import (
    Outcome,
    classify_outcome,
    describe_accuracy,
    format_recommendation,
)
from rankcut.reporting.tables import build_comparison_rows
from tests.support.constants import CPU
from tests.support.datasets import build_box_grid

SAMPLE, PERFECT_ROWS = build_box_grid(20, [0, 1] * 10)
LESS_CONFIDENT_ROWS = PERFECT_ROWS * [1, 1, 1, 1, 0.9, 1]
SAMPLES = [SAMPLE] * 30
CLASS_NAMES = ("crack", "scratch")


def score_detections(rows):
    return compute_box_ap(SAMPLES, [rows] * len(SAMPLES), len(CLASS_NAMES))


def get_recommendation(comparison, winner_number=1):
    winner = SimpleNamespace(number=winner_number)
    result = SimpleNamespace(confirmed=comparison, winner=winner, shipment=None)
    return format_recommendation(result)


@pytest.fixture
def compare_scores(tiny_yaml, fake_timer, ultralytics_guard):
    checkpoint = Checkpoint(Network(replace(read_arch(tiny_yaml), imgsz=64)), CLASS_NAMES, {})

    def run_comparison(*scores):
        models = [EvaluatedModel.from_checkpoint(checkpoint, [score], CPU) for score in scores]
        return compare_evaluated_models(*models, SAMPLES, "test")

    return run_comparison


def test_recall_drop_at_equal_ap_is_reported(compare_scores):
    underconfident_rows = PERFECT_ROWS.copy()
    underconfident_rows[1:6:2, 4] = 0.2
    scores = score_detections(PERFECT_ROWS), score_detections(underconfident_rows)
    comparison = compare_scores(*scores)
    assert comparison.gain.value == 0 and comparison.lower_recall_classes == ("scratch",)
    assert comparison.recall_gain.value == pytest.approx(-15)
    assert comparison.after.class_recall == {"crack": 100, "scratch": 70}
    expected_row = ("Recall at 0.25", "100.00", "85.00", comparison.recall_gain)
    assert expected_row in build_comparison_rows(comparison)
    for text in (describe_accuracy(comparison), get_recommendation(comparison)):
        assert "0.25 fell from 100.0 to 85.0" in text and "scratch from 100.0 to 70.0" in text
    assert get_recommendation(comparison).startswith("Deploy best/model.pt only if")


def test_box_ap_drop_at_equal_task_ap_is_reported(compare_scores):
    shifted_rows = PERFECT_ROWS + np.array([1, 0, 1, 0, 0, 0])
    before = replace(score_detections(PERFECT_ROWS), box_score=score_detections(PERFECT_ROWS))
    after = replace(score_detections(LESS_CONFIDENT_ROWS), box_score=score_detections(shifted_rows))
    comparison = compare_scores(before, after)
    assert comparison.gain.value == 0 and comparison.box_gain.high < 0
    for text in (describe_accuracy(comparison), get_recommendation(comparison)):
        assert "Box AP fell from 100.0 to 80.0" in text and "Recall" not in text


def test_identical_detections_have_zero_width_intervals(compare_scores):
    scores = score_detections(PERFECT_ROWS), score_detections(PERFECT_ROWS.copy())
    comparison = compare_scores(*scores)
    class_gains = [*comparison.class_gain.values(), *comparison.class_recall_gain.values()]
    assert {comparison.gain, comparison.recall_gain, *class_gains} == {Interval(0, 0, 0)}
    assert "identical" in describe_accuracy(comparison)
    assert get_recommendation(comparison, winner_number=0).startswith("Keep the baseline")


@pytest.mark.parametrize("detection_count", [0, 20])
def test_different_models_with_equal_scores_have_an_interval(detection_count, compare_scores):
    comparison = compare_scores(
        score_detections(PERFECT_ROWS[:detection_count]),
        score_detections(LESS_CONFIDENT_ROWS[:detection_count]),
    )
    assert comparison.gain.low < comparison.gain.value == 0 and comparison.recall_gain.low < 0
    assert get_recommendation(comparison) == "Deploy best/model.pt."


@pytest.mark.parametrize(
    ("gain", "outcome", "verdict", "recommendation"),
    [
        ((1, 0.5, 1.5), Outcome.BETTER, "significantly higher", "model.pt."),
        ((-0.3, -0.93, 0.32), Outcome.WITHIN_NOISE, "may be up to 0.9, but", "model.pt."),
        ((-1, -4, 2), Outcome.INCONCLUSIVE, "too few to tell", "too few to rule out"),
        ((-4, -9, 1), Outcome.LIKELY_WORSE, "up to 9.0", "worth an AP drop of about 4.0"),
        (
            (-11.47, -23.63, 0.70),
            Outcome.LIKELY_WORSE,
            "The AP drop may be up to 23.6, and 30 test images are too few to tell",
            "only if",
        ),
        ((-1, -1.5, -0.5), Outcome.WORSE, "the drop is significant", "only if"),
    ],
)
@pytest.mark.quick
def test_verdict_and_recommendation_follow_the_outcome(gain, outcome, verdict, recommendation):
    comparison = SimpleNamespace(
        gain=Interval(*gain),
        images=30,
        split="test",
        before=None,
        after=None,
        box_gain=None,
        recall_gain=None,
        lower_recall_classes=(),
    )
    assert classify_outcome(comparison) is outcome
    assert verdict in describe_accuracy(comparison)
    assert recommendation in get_recommendation(comparison)

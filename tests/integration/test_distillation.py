"""Distillation and score calibration of a trained model."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from rankcut.engine.jobs import TrialJob
from rankcut.model.checkpoint import serialize_network
from rankcut.space.changes import Change
from rankcut.train.activation_statistics import (
    collect_statistics,
    fold_batch_norm,
    recalibrate_batch_norm,
)
from rankcut.train.distill import count_unchanged_layers
from rankcut.train.loop import TrainingOptions
from rankcut.train.score_calibration import ScoreCalibration, fold_score_calibration


@pytest.fixture
def builder(worker):
    return worker.cache.get_candidate_builder(worker.config.baseline)


@pytest.fixture
def images(worker):
    return worker.cache.calibration_batches[0][0]


@pytest.mark.parametrize("plan", ["10=width:8 head=cls:8", "input=size:32"])
def test_distillation_lowers_divergence(plan, builder, worker, images):
    student = deepcopy(builder.build_candidate(map(Change.parse, plan.split())))

    def measure_divergence():
        return builder.divergence(student(student.resize_images(images)), builder.network(images))

    initial_divergence = measure_divergence()
    worker.cache.distiller.distill(student, range(60), TrainingOptions())
    assert measure_divergence() < 0.7 * initial_divergence


@pytest.mark.parametrize(
    ("change_text", "frozen_count"),
    [("10=cib", 8), ("4=cib", 4), ("1=width:8", 1), ("input=size:32", 0)],
)
def test_distillation_trains_from_first_changed_layer(change_text, frozen_count, builder, worker):
    student = deepcopy(builder.build_candidate([Change.parse(change_text)], fit_steps=0))
    initial_student = deepcopy(student)
    assert count_unchanged_layers(student, builder.network) == frozen_count
    worker.cache.distiller.distill(student, range(2), TrainingOptions(), frozen_count)
    assert count_unchanged_layers(student, initial_student) == frozen_count


def test_divergence_compares_smaller_student_on_its_own_grid(builder):
    def predict_one_object(image_size, box):
        prediction = builder.network(torch.zeros(1, 3, image_size, image_size))
        boxes = torch.tensor(box).expand_as(prediction.boxes)
        return prediction._replace(logits=torch.ones_like(prediction.logits), boxes=boxes)

    teacher = predict_one_object(64, [8.0, 8, 56, 56])
    student = predict_one_object(32, [4.0, 4, 28, 28])
    assert builder.divergence(student, teacher).item() == pytest.approx(0, abs=1e-5)
    assert builder.divergence(student._replace(boxes=2 * student.boxes), teacher) > 1


def test_batch_norm_recalibration_and_folding_preserve_outputs(builder, images):
    network = builder.network
    expected_logits = network(images).logits
    with collect_statistics(network) as statistics:
        network(images / 2)
    recalibrate_batch_norm(network, statistics)
    expected_mean = network.model[0].conv(images / 2).mean((0, 2, 3)).detach()
    assert network.model[0].bn.running_mean == pytest.approx(expected_mean)
    with fold_batch_norm(network):
        torch.testing.assert_close(network(images).logits, expected_logits, atol=1e-3, rtol=1e-3)


def test_trial_restores_recall_of_underconfident_class(worker):
    baseline = worker.scorer.evaluate_ap(worker.config.baseline)
    network = worker.cache.load_network(worker.config.baseline)
    fold_score_calibration(network, ScoreCalibration(np.ones(3), np.array([-3, 0, 0])))
    underconfident = serialize_network(network)
    assert worker.scorer.evaluate_ap(underconfident).recall < baseline.recall - 10
    score = worker.run_job(TrialJob(underconfident, (Change.parse("6=hidden:24"),))).score
    assert score.recall == pytest.approx(baseline.recall, abs=3)
    assert score.precision == pytest.approx(baseline.precision, abs=3)

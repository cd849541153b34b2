"""Border padding keeps a student with a reduced input size accurate under `yolo val`."""

import shutil
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from ultralytics import YOLO

from rankcut.data import demo
from rankcut.data.augmentation import Augmentation, sample_calibration_batches
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from rankcut.model.checkpoint import Checkpoint, read_checkpoint, serialize_checkpoint
from rankcut.model.network import Network
from rankcut.train.distill import Distiller
from rankcut.train.loop import TrainingOptions
from rankcut.train.padding import BorderPadding
from rankcut.train.teacher import Teacher
from tests.support.constants import CPU, IMAGE_SIZE

STUDENT_IMAGE_SIZE = 32
STEP_COUNT = 120
MAX_DIVERGENCE_RATIO = 0.7  # with border padding, relative to without
AP_MARGIN = 5.0  # in points of AP50-95


@pytest.fixture(scope="module")
def models(weights, data):
    """The baseline, its teacher, and one student distilled with and without border padding."""
    trained = read_checkpoint(weights).network
    baseline = Network(replace(trained.arch, imgsz=IMAGE_SIZE), trained.model)
    cache = ImageCache(read_dataset(data).splits["train"], IMAGE_SIZE, CPU)
    augmentation = Augmentation(scale=0.2, mosaic=0)
    calibration_batches = sample_calibration_batches(cache, augmentation, seed=0)
    teacher = Teacher.from_baseline(baseline, cache, calibration_batches)
    distiller = Distiller(teacher, cache, augmentation, seed=0)

    def distill_student():
        arch = replace(baseline.arch, imgsz=STUDENT_IMAGE_SIZE)
        student = Network(arch, deepcopy(baseline.model)).to_device(CPU)
        distiller.distill(student, range(STEP_COUNT), TrainingOptions())
        return student

    student = distill_student()
    with patch.object(BorderPadding, "pad_batches", lambda _, batches: batches):
        control = distill_student()
    return SimpleNamespace(baseline=baseline, teacher=teacher, student=student, control=control)


@torch.no_grad()
def test_padding_lowers_divergence_on_padded_images(models, data):
    teacher = models.teacher
    cache = ImageCache(read_dataset(data).splits["val"], IMAGE_SIZE, CPU)
    padding = BorderPadding.from_arch(models.student.arch, teacher.network.arch)
    images = cache.get_images(np.arange(len(cache)))
    padded_images, _ = padding.pad_batch(images, torch.zeros(len(images), 1, 5))
    expected = teacher.network(padded_images)
    student_images = padding.resize_for_student(padded_images)

    student_divergence = teacher.divergence(models.student(student_images), expected).item()
    control_divergence = teacher.divergence(models.control(student_images), expected).item()
    assert student_divergence < MAX_DIVERGENCE_RATIO * control_divergence


def measure_rect_ap_drop(network, data_yaml, directory):
    """Return the AP of `yolo val rect=False` minus that of its default, `rect=True`."""
    path = directory / "model.pt"
    path.write_bytes(serialize_checkpoint(Checkpoint(network, demo.CLASS_NAMES, {})))
    options = {"data": data_yaml, "device": "cpu", "plots": False, "project": directory}
    square_ap = YOLO(path).val(rect=False, **options).box.map
    default_ap = YOLO(path).val(**options).box.map
    return 100 * (square_ap - default_ap)


def test_rect_validation_costs_student_no_more_ap_than_baseline(
    models, data, tmp_path, ultralytics_guard
):
    # The validator writes a label cache into the dataset.
    data_yaml = shutil.copytree(data.parent, tmp_path / "data") / data.name
    baseline_drop = measure_rect_ap_drop(models.baseline, data_yaml, tmp_path)
    student_drop = measure_rect_ap_drop(models.student, data_yaml, tmp_path)
    control_drop = measure_rect_ap_drop(models.control, data_yaml, tmp_path)
    assert student_drop <= baseline_drop + AP_MARGIN
    assert control_drop > baseline_drop + AP_MARGIN

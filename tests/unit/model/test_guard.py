"""One test per patch of `guard_ultralytics`, which fails if the patch has no effect."""

import logging
import os
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn import tasks
from ultralytics.utils import LOGGER, checks, events, torch_utils

from rankcut.model.guard import guard_ultralytics
from tests.support.models import build_model

pytestmark = pytest.mark.quick


@pytest.fixture
def checkpoint_path(tmp_path):
    torch.save({"model": build_model()}, tmp_path / "model.pt")
    return tmp_path / "model.pt"


def test_thread_count_is_preserved(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 37)
    monkeypatch.setattr(torch, "set_num_threads", set_num_threads := Mock())
    with guard_ultralytics():
        torch_utils.select_device("cpu")
    set_num_threads.assert_called_once_with(37)


def test_ultralytics_loader_runs_no_pickled_call(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"model": DirectoryCreator()}, tmp_path / "last.pt")
    with guard_ultralytics(), pytest.raises(TypeError):
        tasks.load_checkpoint(tmp_path / "last.pt")
    assert not (tmp_path / "created").exists()


def test_missing_package_is_not_installed(monkeypatch):
    monkeypatch.setattr(checks, "AUTOINSTALL", True)
    monkeypatch.setattr(checks, "is_online", is_online := Mock(return_value=False))
    with guard_ultralytics():
        assert not checks.check_requirements("rankcut-absent-package")
    is_online.assert_not_called()
    checks.check_requirements("rankcut-absent-package")
    is_online.assert_called()  # the first step of an install


def test_analytics_callbacks_are_not_registered(checkpoint_path, monkeypatch):
    monkeypatch.setattr(events, "events", record_event := Mock())
    image = np.zeros((32, 32, 3), np.uint8)
    monkeypatch.setattr(torch, "set_num_threads", Mock())
    with guard_ultralytics():
        YOLO(checkpoint_path).predict(image, imgsz=32, device="cpu")
    record_event.assert_not_called()
    YOLO(checkpoint_path).predict(image, imgsz=32, device="cpu")
    record_event.assert_called()


def test_log_records_and_warnings_go_to_the_log_file(tmp_path, monkeypatch):
    monkeypatch.setattr(LOGGER, "handlers", [terminal := Mock(level=logging.INFO)])
    with (
        warnings.catch_warnings(record=True, action="always") as shown_warnings,
        guard_ultralytics(tmp_path / "log"),
    ):
        torch_utils.select_device("cpu")
        warnings.warn("library warning", stacklevel=1)
    terminal.handle.assert_not_called()
    assert not shown_warnings
    log = (tmp_path / "log").read_text(encoding="utf-8")
    assert "torch-" in log and "UserWarning: library warning" in log


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, PendingDeprecationWarning])
def test_deprecation_warnings_fail_tests(category):
    with guard_ultralytics(), pytest.raises(category):
        warnings.warn("deprecated", category, stacklevel=1)

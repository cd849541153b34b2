"""The clock that measures latency."""

import sys
import time
from dataclasses import replace

import onnxruntime
import pytest

from rankcut.measure.latency import create_arch_timer
from rankcut.model.checkpoint import read_arch
from tests.support.constants import CPU


@pytest.mark.skipif(sys.platform == "win32", reason="the CPU clock of Windows is too coarse")
@pytest.mark.usefixtures("ultralytics_guard")
def test_latency_excludes_idle_time(tiny_yaml, monkeypatch):
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *arguments: time.sleep(0.01))
    timer = create_arch_timer(replace(read_arch(tiny_yaml), imgsz=64), CPU)
    assert 0 < timer() < 5

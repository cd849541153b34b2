"""Benchmarks of rankcut and its peers. See docs/benchmarks.md."""

import os

os.environ.update(YOLO_OFFLINE="1", YOLO_VERBOSE="False", YOLO_AUTOINSTALL="False")

import torch  # noqa: F401  before Ultralytics, which would otherwise limit it to one thread

from rankcut.model.guard import stop_telemetry

stop_telemetry()

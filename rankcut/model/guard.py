"""Disable Ultralytics' unsafe defaults for the duration of a rankcut call."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch
from ultralytics.nn import tasks
from ultralytics.utils import LOGGER, callbacks, checks, torch_utils


def stop_telemetry() -> None:
    """Disable the telemetry that ONNX Runtime, OpenVINO and NNCF start when they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO and NNCF run without this module if importing it fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def _log_warning(message: Warning | str, category: type[Warning], *location: object) -> None:
    LOGGER.warning("%s: %s", category.__name__, message)


@contextlib.contextmanager
def guard_ultralytics(log: Path | None = None) -> Iterator[None]:
    """Disable Ultralytics' unsafe loading, installs and analytics, and keep torch's thread count.

    Its log records and Python's warnings go to the file `log`, or are discarded. Warning filters
    still apply, so a warning that is configured as an error raises. Ultralytics reads its
    environment variables at import, which may have happened already, so its globals are patched.
    """
    stop_telemetry()
    handler = logging.FileHandler(log, encoding="utf-8") if log else logging.NullHandler()
    level = LOGGER.level
    with (
        contextlib.closing(handler),
        patch.object(LOGGER, "handlers", [handler]),
        patch.object(tasks, "SAFE_LOAD", True),
        patch.object(checks, "AUTOINSTALL", False),
        patch.object(callbacks, "add_integration_callbacks", lambda instance: None),
        # select_device() passes this function's result to torch.set_num_threads().
        patch.object(torch_utils, "cpu_threads", lambda count=None: torch.get_num_threads()),
        patch.object(warnings, "showwarning", _log_warning),
    ):
        LOGGER.setLevel(logging.INFO)
        try:
            yield
        finally:
            LOGGER.setLevel(level)

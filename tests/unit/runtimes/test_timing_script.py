import importlib.util
import os
import subprocess
import sys

import pytest

from rankcut.runtimes import RUNTIMES, DeploymentTarget
from rankcut.runtimes.runtime import ConversionOptions
from rankcut.runtimes.timing_script import render_timing_script
from tests.support.constants import IMAGE_SIZE
from tests.support.exports import build_small_checkpoint, export_checkpoint


@pytest.mark.parametrize("name", RUNTIMES)
def test_script_needs_only_the_runtime_and_disables_telemetry(name, tmp_path, ultralytics_guard):
    if not all(map(importlib.util.find_spec, RUNTIMES[name].packages)):
        pytest.skip(f"{name} is not installed")
    shape = (32, IMAGE_SIZE)
    files = export_checkpoint(build_small_checkpoint(), name, ConversionOptions(shape))
    model_path = files.write_to(tmp_path)
    script = render_timing_script(DeploymentTarget(name), {model_path.name: (1, 3, *shape)})
    script_path = tmp_path / "time_models.py"
    script_path.write_text(script.replace("MIN_SECONDS = 3", "MIN_SECONDS = 0"))
    blocked_modules = ["rankcut", "ultralytics"]
    if "import torch" not in script:
        blocked_modules.append("torch")
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked_modules})); "
        f"runpy.run_path({str(script_path)!r})"
    )
    home = tmp_path / "home"  # telemetry would store a client identifier here
    home.mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}

    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )

    assert process.stdout.startswith(f"{model_path.name}: "), process.stderr
    assert " ms (" in process.stdout
    assert not [path for path in home.rglob("*") if path.is_file()]

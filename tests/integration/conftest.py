import shutil

import cv2
import pytest

import rankcut
from rankcut.cost import cost_model
from rankcut.measure import latency
from tests.support.constants import IMAGE_SIZE, QUICK_SETTINGS
from tests.support.exports import INT8_RUN_MAX_KILOBYTES, patch_latency


@pytest.fixture(scope="session")
def wide_data(build_once, data):
    """A copy of `data` that is cropped to the upper half of each image."""

    def write_dataset(directory):
        shutil.copytree(data.parent, directory)
        for path in directory.glob("images/*/*.png"):
            cv2.imwrite(str(path), cv2.imread(str(path))[: IMAGE_SIZE // 2])
        for path in directory.glob("labels/*/*.txt"):
            cropped_lines = []
            for line in path.read_text().splitlines():
                class_index, x, y, width, height = map(float, line.split())
                if y + height / 2 < 0.5:
                    cropped_lines.append(f"{int(class_index)} {x} {2 * y} {width} {2 * height}\n")
            path.write_text("".join(cropped_lines))

    return build_once("wide", write_dataset) / "data.yaml"


@pytest.fixture(scope="session")
def int8_run(build_once, weights, wide_data):
    """A finished run for ONNX Runtime in INT8, with a fake latency of 1 ms per 100 kB of file."""

    def run_search(out):
        settings = QUICK_SETTINGS | {
            "runtime": "onnxruntime",
            "precision": "int8",
            "budget": f"size={INT8_RUN_MAX_KILOBYTES}kB,latency=2.8ms",
            "blocks": "widths",
            "trials": 4,
        }
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(cost_model, "PROFILE_MODEL_COUNT", 3)
            monkeypatch.setattr(latency, "MEASUREMENT_SECONDS", 0.01)
            patch_latency(monkeypatch, lambda file_bytes: file_bytes / 1e5)
            rankcut.search(weights, wide_data, out=out, **settings)

    return build_once("deployed", run_search)

"""How measurements use a device's optimizations and precision settings."""

import pytest
import torch

from rankcut.data.image_cache import ImageCache
from rankcut.measure import latency
from rankcut.measure.inference import detect_boxes
from rankcut.model.checkpoint import deserialize_network
from tests.support.constants import CPU
from tests.support.simulated_device import simulate_device
from tests.support.small_model import build_small_worker_config


@pytest.fixture(scope="module")
def worker_config(data, tmp_path_factory):
    return build_small_worker_config(data, tmp_path_factory.mktemp("small"))


def test_latency_is_measured_without_graph_if_capture_fails(worker_config, monkeypatch):
    monkeypatch.setattr(latency, "MIN_ROUNDS", 1)
    with simulate_device("cuda") as gpu:
        gpu.reject_graph_capture()
        arch = deserialize_network(worker_config.baseline).arch
        timer = latency.create_arch_timer(arch, gpu.device)
        assert timer() == 0.1
        assert latency.describe_method(gpu.device) == "CUDA without a graph, float16"


def test_inference_preserves_cudnn_precision_settings(worker_config, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    network = deserialize_network(worker_config.baseline)
    image_cache = ImageCache(worker_config.splits.val[:2], 32, CPU)
    assert len(detect_boxes(network, image_cache)) == 2
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"

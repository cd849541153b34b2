"""Complete searches on simulated CUDA and MPS devices."""

import pytest
import torch

import rankcut
from rankcut.measure import latency
from rankcut.search.listener import Listener
from tests.support.simulated_device import simulate_device

SETTINGS = {
    "trials": 1,
    "proxy_epochs": 0.5,
    "final_epochs": 0,
    "blocks": "widths",
    "budget": "flops=0.9",
}


@pytest.mark.parametrize(
    ("device_type", "latency_method"), [("cuda", "CUDA graph"), ("mps", "ONNX Runtime")]
)
def test_search_runs_on_default_gpu(
    device_type, latency_method, weights, data, tmp_path, monkeypatch
):
    monkeypatch.setattr("rankcut.engine.worker.check_device", lambda *args: None)
    monkeypatch.setattr(latency, "MIN_ROUNDS", 1)
    messages = []
    listener = Listener()
    listener.say = messages.append
    with simulate_device(device_type) as gpu:
        result = rankcut.search(weights, data, out=tmp_path / "run", listener=listener, **SETTINGS)
    assert messages[0].endswith(f"on {gpu.device}.")
    assert not [
        message for message in messages if message.startswith(("Disabled", "Out of memory"))
    ]
    assert result.winner.cost <= 0.9
    assert result.winner.steps
    assert result.winner.ap > 0.8 * result.baseline.ap
    assert result.confirmed.latency_method.startswith(latency_method)
    assert bool(gpu.replay_count) == (device_type == "cuda")
    assert bool(gpu.convolutions[torch.bfloat16]) == (device_type == "cuda")

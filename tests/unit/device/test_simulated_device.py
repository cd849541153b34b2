"""The simulated device enforces the restrictions that other tests rely on."""

import pytest
import torch

from tests.support.simulated_device import simulate_device

pytestmark = pytest.mark.quick


def test_cuda_rejects_mixed_devices():
    with simulate_device("cuda") as gpu:
        tensor = torch.ones(2).to(gpu.device)
        with pytest.raises(RuntimeError, match="same device"):
            tensor + torch.ones(2)


def test_cuda_rejects_host_synchronization_during_capture():
    with simulate_device("cuda") as gpu:
        tensor = torch.ones(2).to(gpu.device)
        graph = torch.cuda.CUDAGraph()
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(graph):
            tensor.sum().item()


def test_cuda_graph_replays_with_captured_host_values():
    with simulate_device("cuda") as gpu:
        tensor = torch.ones(2).to(gpu.device)
        graph = torch.cuda.CUDAGraph()
        factor = 3
        with torch.cuda.graph(graph):
            tensor.add_(tensor * factor)
        assert tensor.tolist() == [1, 1]
        factor = 100
        graph.replay()
        graph.replay()
        assert tensor.tolist() == [16, 16]


def test_mps_rejects_float64_and_channels_last():
    with simulate_device("mps") as gpu:
        tensor = torch.ones(1, 2, 3, 3).to(gpu.device)
        with pytest.raises(TypeError, match="float64"):
            tensor.double()
        with pytest.raises(AssertionError, match="channels-last"):
            torch.conv2d(tensor.contiguous(memory_format=torch.channels_last), tensor)

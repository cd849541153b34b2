import pytest
import torch

from rankcut.device.optimizations import Optimization, get_enabled_optimizations
from rankcut.engine.jobs import TrialJob
from rankcut.engine.log_forwarding import forward_logs
from rankcut.engine.worker import Worker
from rankcut.errors import InputError
from tests.support.simulated_device import FakeCudaGraph, aten, simulate_device


def run_first_job(worker_config, gpu):
    """Run a job on a new worker, which checks the device first, and return the logged messages."""
    messages = []
    with forward_logs(messages.append):
        Worker(worker_config, gpu.device).run_job(TrialJob(worker_config.baseline))
    return messages


@pytest.mark.parametrize("device_type", ["cuda", "mps"])
def test_working_device_passes(device_type, worker_config):
    with simulate_device(device_type, has_bfloat16=False) as gpu:
        assert run_first_job(worker_config, gpu) == []
    assert bool(gpu.convolutions[torch.float16]) == (device_type == "cuda")


def test_precision_that_produces_nan_is_disabled(worker_config):
    def produce_nan_in_float16(operation, args):
        if operation is aten.silu.default and args[0].dtype == torch.float16:
            return args[0] * torch.nan

    with simulate_device("cuda", has_bfloat16=False) as gpu:
        gpu.inject_fault = produce_nan_in_float16
        [message] = run_first_job(worker_config, gpu)
        assert message.startswith("Disabled 16-bit training on cuda:0")
        assert get_enabled_optimizations(gpu.device) == [Optimization.CUDA_GRAPHS]


def test_cuda_graphs_that_change_weight_updates_are_disabled(worker_config, monkeypatch):
    monkeypatch.setattr(FakeCudaGraph, "replay", lambda graph: None)
    with simulate_device("cuda") as gpu:
        [message] = run_first_job(worker_config, gpu)
        assert message.startswith("Disabled CUDA graphs on cuda:0: the weight updates")
        assert get_enabled_optimizations(gpu.device) == [Optimization.MIXED_PRECISION]


def test_wrong_float32_gradients_produce_warning(worker_config):
    def skip_activation_gradient(operation, args):
        if operation is aten.silu_backward.default:
            return args[0].clone()

    with simulate_device("mps") as gpu:
        gpu.inject_fault = skip_activation_gradient
        [message] = run_first_job(worker_config, gpu)
    assert "differ from the CPU's" in message


def test_device_that_cannot_train_raises_input_error(worker_config):
    def reject_backward(operation, args):
        if operation is aten.convolution_backward.default:
            raise NotImplementedError("not implemented for the MPS device")

    with simulate_device("mps") as gpu:
        gpu.inject_fault = reject_backward
        with pytest.raises(InputError, match=r"not implemented.*--device cpu"):
            run_first_job(worker_config, gpu)

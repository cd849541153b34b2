"""Distillation, scoring and baseline training with little memory, on a small model."""

from types import SimpleNamespace

import distributed
import numpy as np
import pytest
import torch
from ultralytics.models.yolo.detect import DetectionTrainer

import rankcut
from rankcut.data import demo
from rankcut.data.image_cache import ImageCache
from rankcut.device.optimizations import restrict_optimizations
from rankcut.engine.cluster import ClusterExecutor, WorkerInitializer
from rankcut.engine.jobs import TrialJob
from rankcut.engine.log_forwarding import forward_logs
from rankcut.engine.worker import Worker
from rankcut.errors import InputError
from rankcut.measure.inference import detect_boxes
from rankcut.model.checkpoint import deserialize_network
from rankcut.model.guard import guard_ultralytics
from rankcut.train import baseline, memory_plan
from tests.support.constants import CPU
from tests.support.simulated_device import simulate_device
from tests.support.small_model import (
    build_small_worker_config,
    compute_distillation_update,
    compute_relative_error,
)

GIB = 2**30
CONVOLUTION = torch.ops.aten.convolution.default
CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default
MPS_ERROR = (
    "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 MB, "
    "max allowed: 8.00 GB)."
)


@pytest.fixture(scope="module")
def worker_config(data, tmp_path_factory):
    with guard_ultralytics():
        return build_small_worker_config(data, tmp_path_factory.mktemp("small"))


@pytest.fixture
def messages():
    """The messages that are logged during the test."""
    logged = []
    with forward_logs(logged.append):
        yield logged


def inject_out_of_memory(simulator, failing_operation, max_batch_size):
    """Make `failing_operation` raise MPS's error for batches above `max_batch_size`."""

    def raise_error(operation, args):
        if operation is failing_operation and len(args[0]) > max_batch_size:
            raise RuntimeError(MPS_ERROR)

    simulator.inject_fault = raise_error


def test_worker_with_little_memory_warns_and_computes_same_update(
    worker_config, messages, monkeypatch, ultralytics_guard
):
    with restrict_optimizations([], CPU):
        unlimited = Worker(worker_config, CPU)
        expected = compute_distillation_update(unlimited, 4)
        monkeypatch.setattr(memory_plan, "get_free_memory", lambda device: 1000)
        limited = Worker(worker_config, CPU)
        messages.clear()
        assert compute_relative_error(compute_distillation_update(limited, 4), expected) < 0.02
    assert (unlimited.micro_batch_size, limited.micro_batch_size) == (16, 1)
    [message] = messages
    assert message.startswith("The search may need")


def test_local_workers_divide_memory_and_forward_logs(
    worker_config, messages, monkeypatch, ultralytics_guard
):
    local_worker = Worker(worker_config, CPU)
    monkeypatch.setattr(memory_plan, "get_free_memory", lambda device: 1e9)  # for one worker
    client = distributed.Client(
        processes=False,
        n_workers=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with client:
        initializer = WorkerInitializer(worker_config, "cpu", worker_count=1000)
        client.register_plugin(initializer)
        executor = ClusterExecutor(client, initializer, local_worker, thread_count=None)
        [result] = executor.map([TrialJob(worker_config.baseline)])
    assert result.serialized_network == worker_config.baseline
    assert messages == ["Worker 0: The search may need 0.1 GB more than is free on cpu."]


def test_out_of_memory_in_distillation_halves_micro_batch(
    worker_config, messages, monkeypatch, ultralytics_guard
):
    monkeypatch.setattr("rankcut.engine.worker.check_device", lambda *args: None)
    with simulate_device("mps") as simulator:
        worker = Worker(worker_config, simulator.device)
        expected = compute_distillation_update(worker, 2)
        inject_out_of_memory(simulator, CONVOLUTION_BACKWARD, max_batch_size=5)
        assert compute_relative_error(compute_distillation_update(worker, 2), expected) < 0.02
    assert worker.micro_batch_size == 4
    assert len(messages) == 2


def test_out_of_memory_with_one_image_raises_input_error(
    worker_config, messages, monkeypatch, ultralytics_guard
):
    monkeypatch.setattr("rankcut.train.device_check.STEPS", 1)  # its first step raises the error
    with simulate_device("mps") as simulator:
        inject_out_of_memory(simulator, CONVOLUTION_BACKWARD, max_batch_size=0)
        worker = Worker(worker_config, simulator.device)
        worker.micro_batch_size = 1
        with pytest.raises(InputError, match="one image does not fit in the memory of mps"):
            worker.run_job(TrialJob(worker_config.baseline))
    assert messages == ["Out of memory on mps. Retrying without its image cache."]


def test_out_of_memory_in_inference_yields_same_detections(worker_config, ultralytics_guard):
    with simulate_device("mps") as simulator:
        network = deserialize_network(worker_config.baseline).to_device(simulator.device)
        images = ImageCache(worker_config.splits.val[:7], 32, simulator.device)
        expected_detections = detect_boxes(network, images)
        inject_out_of_memory(simulator, CONVOLUTION, max_batch_size=3)
        detections = detect_boxes(network, images)
        for actual, expected in zip(detections, expected_detections, strict=True):
            assert len(actual)
            assert actual[:, 4] == pytest.approx(expected[:, 4], rel=1e-4)


def test_out_of_memory_outside_job_raises_input_error(weights, data):
    def raise_error(operation, args):
        if operation is CONVOLUTION:
            raise torch.OutOfMemoryError

    with (
        simulate_device("cuda") as simulator,
        pytest.raises(InputError, match="Out of memory on cuda:0"),
    ):
        simulator.inject_fault = raise_error
        rankcut.compare(weights, weights, data)


def test_images_cached_on_host_equal_uncached_images(worker_config, monkeypatch):
    samples, indices = worker_config.splits.val[:4], np.array([3, 0])
    expected = ImageCache(samples, 32, CPU, capacity={}).get_images(indices)
    with simulate_device("cuda") as simulator:
        capacity = {simulator.device: 100, CPU: GIB}
        cache = ImageCache(samples, 32, simulator.device, capacity=capacity)
        monkeypatch.setattr("rankcut.data.image_cache.decode_image", None)
        assert cache.get_images(indices).device == simulator.device
        assert torch.equal(cache.get_images(indices).cpu(), expected)


@pytest.mark.parametrize(("free_bytes", "expected_cache"), [(GIB, "ram"), (100_000, None)])
def test_baseline_training_caches_within_limit_and_reports_batch_size(
    free_bytes, expected_cache, worker_config, tmp_path, monkeypatch, ultralytics_guard
):
    cache_modes = []

    def exhaust_memory(trainer):
        trainer.model = SimpleNamespace(stride=torch.tensor([32]))
        cache_modes.append(trainer.build_dataset("train", batch=4).cache)
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(baseline, "get_free_memory", lambda device: free_bytes)
    monkeypatch.setattr(DetectionTrainer, "train", exhaust_memory)
    recipe = {"imgsz": 32, "batch": 4}
    trainer = baseline.BaselineTrainer(worker_config.splits, demo.CLASS_NAMES, recipe, CPU)
    arch = deserialize_network(worker_config.baseline).arch
    with pytest.raises(InputError, match="a batch of 4 does not fit in the memory of cpu"):
        trainer.train_model(arch, tmp_path, lambda fraction: None)
    assert cache_modes == [expected_cache]

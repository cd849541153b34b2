from dataclasses import replace

import torch

from rankcut.model.checkpoint import read_arch
from rankcut.train import memory_plan
from tests.support.constants import CPU

GPU = torch.device("cuda:0")


def test_memory_plan_scales_with_free_memory(monkeypatch, ultralytics_guard):
    arch = replace(read_arch("yolo11m.yaml", 80), imgsz=640)

    def plan_for_gpu(gigabytes, worker_count=1):
        free_bytes = {GPU: 1e9 * gigabytes, CPU: 64e9}
        monkeypatch.setattr(memory_plan, "get_free_memory", free_bytes.__getitem__)
        return memory_plan.plan_memory(arch, (5000, 500), GPU, [GPU] * worker_count)

    assert plan_for_gpu(80).micro_batch_size == 16

    limited = plan_for_gpu(7.5)
    train_image_bytes = 5000 * 640**2 * 3
    assert 2 <= limited.micro_batch_size <= 4
    assert not limited.shortfall
    assert limited.cache_capacity[GPU] < train_image_bytes < limited.cache_capacity[CPU]
    assert plan_for_gpu(15, worker_count=2).micro_batch_size == limited.micro_batch_size

    insufficient = plan_for_gpu(2)
    assert insufficient.micro_batch_size == 1
    assert insufficient.shortfall > 0

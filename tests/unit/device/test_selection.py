import pytest
import torch

from rankcut.device.selection import get_training_dtype
from tests.support.simulated_device import simulate_device


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "has_bfloat16", "expected_dtype"),
    [
        ("NVIDIA GeForce RTX 4090", True, torch.bfloat16),
        ("Tesla T4", False, torch.float16),
        ("NVIDIA GeForce GTX 1660 SUPER", False, torch.float32),
        ("Quadro T2000 with Max-Q Design", False, torch.float32),
        ("NVIDIA T400 4GB", False, torch.float32),
    ],
)
def test_training_dtype_is_supported_by_gpu(name, has_bfloat16, expected_dtype):
    with simulate_device("cuda", name=name, has_bfloat16=has_bfloat16) as gpu:
        assert get_training_dtype(gpu.device) == expected_dtype

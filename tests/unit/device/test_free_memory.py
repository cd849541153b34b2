"""Free memory under cgroup, Slurm and address space limits."""

import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from rankcut.device import memory
from tests.support.constants import CPU

pytestmark = [
    pytest.mark.quick,
    pytest.mark.skipif(sys.platform != "linux", reason="these limits exist only on Linux"),
]

GIB = 2**30
V1_STAT = f"total_cache {2 * GIB}\ntotal_rss {GIB}"
V2_STAT = f"anon {GIB}\nfile {2 * GIB}"
# The files of each case, and the expected free memory in GiB.
CGROUP_CASES = {
    "no limit": ({"process": "0::/", "memory.max": "max", "memory.stat": V2_STAT}, 64),
    "container": ({"process": "0::/", "memory.max": 4 * GIB, "memory.stat": V2_STAT}, 3),
    "limit on parent cgroup": (
        {
            "process": "0::/job/step",
            "job/step/memory.max": "max",
            "job/memory.max": 6 * GIB,
            "job/memory.stat": V2_STAT,
        },
        5,
    ),
    "cgroup v1 container": (
        {
            "process": "4:memory:/docker/1f\n0::/",
            "memory/memory.limit_in_bytes": 8 * GIB,
            "memory/memory.stat": V1_STAT,
        },
        7,
    ),
}


@pytest.fixture(autouse=True)
def fake_host(tmp_path, monkeypatch):
    """Simulate a machine with 64 GiB available, whose cgroup files are in `tmp_path`."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "process")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("files", "expected_gib"), CGROUP_CASES.values(), ids=CGROUP_CASES)
def test_free_memory_respects_cgroup_limit(files, expected_gib, tmp_path):
    for name, content in files.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    assert memory.get_free_memory(CPU) == expected_gib * GIB


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_MEM_PER_NODE": "16384"}, {"SLURM_MEM_PER_CPU": "4096", "SLURM_CPUS_ON_NODE": "4"}],
)
def test_free_memory_respects_slurm_allocation(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    expected = 16 * GIB - psutil.Process().memory_info().rss
    assert memory.get_free_memory(CPU) == pytest.approx(expected, abs=GIB / 16)


def test_free_memory_respects_address_space_limit():
    process = psutil.Process()
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + GIB, hard_limit))
    try:
        assert memory.get_free_memory(CPU) == pytest.approx(GIB, rel=0.05)
        with pytest.raises(RuntimeError) as raised:
            torch.empty(2 * GIB, dtype=torch.uint8)
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft_limit, hard_limit))
    assert memory.is_out_of_memory(raised.value)

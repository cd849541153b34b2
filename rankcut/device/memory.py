"""Query the memory available to this process, and detect out-of-memory errors."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil
import torch

CPU = torch.device("cpu")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Only CUDA's allocator has its own exception type. These match MPS, the CPU, cuBLAS, cuDNN and C++.
OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "ALLOC_FAILED",
    "bad_alloc",
)


def get_free_memory(device: torch.device) -> int:
    """Return the bytes that this process can allocate on `device`, including torch's cache."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    headrooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        headrooms += [
            *_iterate_cgroup_headroom(),
            *_iterate_slurm_headroom(),
            *_iterate_rlimit_headroom(),
        ]
    if device.type == "mps":  # MPS shares the host's memory
        headrooms.append(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return max(min(headrooms), 0)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an error in its context chain, is an out-of-memory error.

    Running out of memory during CUDA graph capture raises a secondary error.
    """
    if error is None:
        return False
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    has_matching_message = isinstance(error, RuntimeError) and any(
        phrase in str(error) for phrase in OUT_OF_MEMORY_MESSAGES
    )
    return has_matching_message or is_out_of_memory(error.__context__)


def release_memory(device: torch.device) -> None:
    gc.collect()
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the bytes remaining under each cgroup limit, as containers and Slurm jobs set them.

    A limit may be on any ancestor, and a container sees its own cgroup as the root.
    """
    if not PROCESS_CGROUP_FILE.exists():
        return
    for line in PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "":  # cgroup v2
            root = CGROUP_ROOT
            limit_files = ["memory.max", "memory.high"]
            usage_keys = ["anon", "shmem"]
        elif "memory" in controllers.split(","):  # cgroup v1
            root = CGROUP_ROOT / "memory"
            limit_files = ["memory.limit_in_bytes"]
            usage_keys = ["total_rss", "total_shmem"]
        else:
            continue
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            yield from _read_cgroup_headroom(root / ancestor, limit_files, usage_keys)


def _read_cgroup_headroom(
    directory: Path, limit_files: list[str], usage_keys: list[str]
) -> Iterator[int]:
    """Yield each limit minus the usage. The page cache is reclaimable, so it is not counted."""
    for name in limit_files:
        with contextlib.suppress(OSError, ValueError):  # the file is missing, or holds "max"
            limit = int((directory / name).read_text())
            lines = (directory / "memory.stat").read_text().splitlines()
            usage = dict(line.split() for line in lines)
            yield limit - sum(int(usage.get(key, 0)) for key in usage_keys)


def _iterate_slurm_headroom() -> Iterator[int]:
    """Yield the bytes remaining under Slurm's --mem, which it may enforce without cgroups.

    The variables are in MiB, and 0 means the entire node.
    """
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    per_node, per_cpu, cpu_count = (int(os.environ.get(name) or 0) for name in names)
    if mebibytes := per_node or per_cpu * cpu_count:
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss


def _iterate_rlimit_headroom() -> Iterator[int]:
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - used_bytes

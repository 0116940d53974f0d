"""Memory on the CPU. Each step frees its gradients and activations, and the next asks for the same again.

Left alone, Linux takes those pages back and hands out zeroed ones, a fault for each.
"""

import ctypes
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Blocks from this size on still go back to Linux: the holes that they leave would grow the heap by gigabytes.
_HUGE, _HUGE_FOR_OLD_GLIBC = 2**27, 2**25
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_USABLE = 0.8  # The heap grows for a while after the first step.
_TUNING = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


def ask_for_huge_pages() -> None:
    """For large tensors. torch reads the variable once, at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse what is freed, and give it back at the end. A user's own tuning of that stands."""
    tuned = any(name in os.environ for name in _TUNING) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    if not libc.mallopt(_M_MMAP_THRESHOLD, _HUGE):
        libc.mallopt(_M_MMAP_THRESHOLD, _HUGE_FOR_OLD_GLIBC)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HUGE)
        libc.malloc_trim(0)


def _free_bytes() -> int:
    import psutil

    free = psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return free


@contextmanager
def failing_when_full(processes: int, on: bool) -> Iterator[None]:
    """Have an allocation past this process's part of the free memory raise. Linux would grant it, and then kill."""
    if not on or platform.system() != "Linux":
        yield
        return
    import psutil

    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + int(_USABLE * _free_bytes() / processes)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if before[0] < 0 else min(limit, before[0]), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)

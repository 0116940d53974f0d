"""Memory on the CPU. Each step frees its gradients and activations, and the next asks for the same again.

Left alone, Linux takes those pages back and hands out zeroed ones, at the cost of a page fault for each.
"""

import ctypes
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# These two parameters of mallopt are from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_NEVER_TRIM = -1
# Blocks from this size on still go back to Linux: the holes that they leave would grow the heap by gigabytes.
_HUGE_BYTES = 2**27
_HUGE_BYTES_FOR_OLD_GLIBC = 2**25
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_USABLE_SHARE = 0.8  # The heap grows for a while after the first step.
_TUNING_VARIABLES = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


def ask_for_huge_pages() -> None:
    """Have torch put large tensors in huge pages. It reads the variable once, at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _user_has_tuned_malloc() -> bool:
    if "malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return True
    return any(name in os.environ for name in _TUNING_VARIABLES)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse freed memory, and give it back at the end. If the user has tuned malloc, do nothing."""
    if _user_has_tuned_malloc() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    is_accepted = libc.mallopt(_M_MMAP_THRESHOLD, _HUGE_BYTES)
    if not is_accepted:
        libc.mallopt(_M_MMAP_THRESHOLD, _HUGE_BYTES_FOR_OLD_GLIBC)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER_TRIM)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HUGE_BYTES)
        libc.malloc_trim(0)


def _free_bytes() -> int:
    """Return the memory that is left on the machine, or in the container if that is less."""
    import psutil

    free = psutil.virtual_memory().available
    for limit_file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is missing, or holds "max".
            limit = int(Path(limit_file).read_text())
            free = min(free, limit - psutil.Process().memory_info().rss)
    return free


@contextmanager
def failing_when_full(processes: int, on: bool) -> Iterator[None]:
    """Make an allocation raise if it goes past this process's share of the free memory.

    Linux would grant the allocation, and later kill the process.
    """
    if not on or platform.system() != "Linux":
        yield
        return
    import psutil

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + int(_USABLE_SHARE * _free_bytes() / processes)
    if soft_limit >= 0:  # A negative one means that there is no limit.
        limit = min(limit, soft_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))

"""Memory on the CPU. Each step frees its gradients and activations, and the next asks for the same again.

Left alone, Linux takes those pages back and hands out zeroed ones, a fault for each.
"""

import ctypes
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Blocks from this size on still go back to Linux: the holes that they leave would grow the heap by gigabytes.
_HUGE, _HUGE_FOR_OLD_GLIBC = 2**27, 2**25


def ask_for_huge_pages() -> None:
    """For large tensors. torch reads the variable once, at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory() -> None:
    """Have glibc reuse what is freed. A user's own tuning of it stands."""
    tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(_M_MMAP_THRESHOLD, _HUGE):
            mallopt(_M_MMAP_THRESHOLD, _HUGE_FOR_OLD_GLIBC)
        mallopt(_M_TRIM_THRESHOLD, -1)

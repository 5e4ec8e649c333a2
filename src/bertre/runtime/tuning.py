"""Process-wide tuning of the allocator, threads and kernel caches. The library never applies it implicitly."""

import ctypes
import gc
import os
import platform

# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KERNEL_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
_KERNEL_CACHE_CAPACITY = 64
# With Python's defaults, the objects of a few chunks trigger a traversal of all those of torch and transformers.
_GARBAGE_COLLECTION_THRESHOLDS = 20_000, 10, 50


def tune_process(*, for_prediction: bool = False) -> None:
    """Tune the current process for training or prediction on a CPU, as the `bertre` command does.

    It makes glibc reuse freed memory instead of returning it to the kernel, unless a `MALLOC_*` variable is set.
    Under `accelerate launch` without an accelerator, it divides the cores among the processes. The changes affect
    the whole process and last until it exits.

    Args:
        for_prediction: Also limit oneDNN's kernel caches, which otherwise grow past 1 GB with input shapes that
            prediction rarely repeats, and make garbage collection less frequent. oneDNN reads the limit once, so call
            this before running any model.
    """
    _retain_freed_memory()
    _divide_cores_among_processes()
    if for_prediction:
        gc.set_threshold(*_GARBAGE_COLLECTION_THRESHOLDS)
        for name in _KERNEL_CACHE_VARIABLES:
            os.environ.setdefault(name, str(_KERNEL_CACHE_CAPACITY))


def _retain_freed_memory() -> None:
    """By default glibc unmaps a large block when it is freed, so every step incurs its page faults again."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)


def _divide_cores_among_processes() -> None:
    """`accelerate launch`, which always sets `ACCELERATE_MIXED_PRECISION`, limits each process to one thread."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    import torch

    from bertre.runtime.devices import has_accelerator

    if not has_accelerator():
        core_count = torch.cpu.get_capabilities()["num_physical_cores"]
        if hasattr(os, "sched_getaffinity"):
            core_count = min(core_count, len(os.sched_getaffinity(0)))
        torch.set_num_threads(max(1, core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))

"""The process group that `accelerate launch` starts."""

import atexit
import os

from accelerate import PartialState
from torch import distributed

from bertre.runtime.devices import has_accelerator


def get_process_state() -> PartialState:
    """Return this process's rank and device, initializing the process group on the first call."""
    return PartialState() if PartialState._shared_state else PartialState(cpu=not has_accelerator())


def count_available_cores() -> int:
    """Return this process's share of the logical cores that it may run on, among the ranks of its machine."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@atexit.register
def _destroy_process_group() -> None:
    """Stop gloo's threads, because one that frees a tensor during interpreter shutdown aborts the process."""
    # Destroying an NCCL group can block on the other ranks, which would hang a process that exits on an error.
    if distributed.is_available() and distributed.is_initialized() and distributed.get_backend() == "gloo":
        distributed.destroy_process_group()

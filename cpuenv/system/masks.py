"""Move threads to CPUs, and their memory with them."""

from __future__ import annotations

import os

from ..cpulist import name_cpus
from ..errors import tolerate
from . import procfs

MAX_RESCANS = 20  # a process that never stops making threads must not hold us for ever


def move_threads(cpus: list[int], process: int | str = "self") -> dict[int, list[int]]:
    """Move every thread, also those that start meanwhile. Return the masks that they had."""
    before: dict[int, list[int]] = {}
    for _ in range(MAX_RESCANS):
        listed = procfs.thread_ids(process) or ([0] if process == "self" else [])
        fresh = [thread for thread in listed if thread not in before]
        if not fresh:
            break
        for thread in fresh:
            before[thread] = procfs.mask_of(thread)
            with tolerate(ProcessLookupError):
                os.sched_setaffinity(thread, cpus)
    return before


def pin_self(cpus: list[int]) -> str | None:
    """Pin this process and read the mask back. Return what went wrong, if anything."""
    try:
        move_threads(cpus)
    except OSError as error:
        return f"cannot pin to {name_cpus(cpus)} ({error.strerror}); only the thread counts are set"
    granted = procfs.mask_of(0)
    if granted and granted != cpus:
        return f"asked for {name_cpus(cpus)}, but the kernel gave {name_cpus(granted)}"
    return None


def restore_masks(masks: dict[int, list[int]]) -> None:
    for thread, mask in masks.items():
        with tolerate(OSError):
            os.sched_setaffinity(thread, mask)


def restore_own_masks(masks: dict[int, list[int]]) -> None:
    """Threads that have started since take the main thread's."""
    if masks:
        main = masks[os.getpid()]
        restore_masks({thread: masks.get(thread) or main for thread in procfs.thread_ids()})


def move_memory(earlier_node: int | None, node: int | None) -> None:
    if node != earlier_node:
        from .memory import prefer_node

        prefer_node(node, may_replace=earlier_node is not None)

"""Prefer one NUMA node's memory. Only a preference, so a full node spills instead of killing."""

from __future__ import annotations

import ctypes
import os

DEFAULT, PREFERRED = 0, 1
SYSCALLS = {  # get_mempolicy, set_mempolicy; the C library has no wrappers
    "x86_64": (239, 238),
    "aarch64": (236, 237),
    "riscv64": (236, 237),
    "loongarch64": (236, 237),
    "ppc64": (260, 261),
    "ppc64le": (260, 261),
    "s390x": (269, 270),
}


def prefer_node(node: int | None, may_replace: bool) -> str | None:
    """Set the calling thread's policy, unless the user chose one. Return what went wrong."""
    numbers = SYSCALLS.get(os.uname().machine)
    if numbers is None or ctypes.sizeof(ctypes.c_long) != 8:
        return None
    get_policy, set_policy = map(ctypes.c_long, numbers)
    syscall, mode = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_int()
    syscall(get_policy, ctypes.byref(mode), None, None, None, None)
    if mode.value != DEFAULT and not (may_replace and mode.value == PREFERRED):
        return None
    if node is None:
        syscall(set_policy, ctypes.c_long(DEFAULT), None, None)
        return None
    words = (ctypes.c_ulong * (node // 64 + 1))()
    words[-1] = 1 << node % 64
    if syscall(set_policy, ctypes.c_long(PREFERRED), words, ctypes.c_ulong(64 * len(words) + 1)):
        return f"cannot prefer node {node}'s memory ({os.strerror(ctypes.get_errno())})"
    return None

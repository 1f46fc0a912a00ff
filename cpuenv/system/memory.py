"""Prefer one NUMA node's memory. Only a preference, so a full node spills instead of killing."""

from __future__ import annotations

import ctypes
import errno
import os

DEFAULT, PREFERRED = 0, 1
GET, SET = 0, 1
SYSCALLS = {  # get_mempolicy, set_mempolicy; the C library has no wrappers
    "x86_64": (239, 238),
    "aarch64": (236, 237),
    "riscv64": (236, 237),
    "loongarch64": (236, 237),
    "ppc64": (260, 261),
    "ppc64le": (260, 261),
    "s390x": (269, 270),
}


def call(which: int, *arguments: object) -> int:
    """Return the error number, or 0."""
    numbers = SYSCALLS.get(os.uname().machine)
    if numbers is None or ctypes.sizeof(ctypes.c_long) != 8:
        return errno.ENOSYS
    failed = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(numbers[which]), *arguments)
    return ctypes.get_errno() if failed else 0


def obstacle() -> str | None:
    """Say why no preference can be set, as in default Docker. A bad mode changes nothing."""
    error = call(SET, ctypes.c_long(-1), None, None)
    return None if error == errno.EINVAL else os.strerror(error)


def prefer_node(node: int | None, may_replace: bool) -> None:
    """Set the calling thread's policy, unless the user chose one.

    A refusal costs little: a pinned thread's memory lands on its own node anyway.
    """
    mode = ctypes.c_int()
    call(GET, ctypes.byref(mode), None, None, None, None)
    if mode.value != DEFAULT and not (may_replace and mode.value == PREFERRED):
        return
    if node is None:
        call(SET, ctypes.c_long(DEFAULT), None, None)
        return
    words = (ctypes.c_ulong * (node // 64 + 1))()
    words[-1] = 1 << node % 64
    call(SET, ctypes.c_long(PREFERRED), words, ctypes.c_ulong(64 * len(words) + 1))

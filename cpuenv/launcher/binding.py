"""In a trainer that may load a runtime which obeys KMP_AFFINITY, keep the binding to itself."""

from __future__ import annotations

import os
import sys

from . import openmp
from .handoff import Handoff, read_handoff
from .offspring import NO_BINDING, is_first, stop_binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The audit events that start a program, and where each has the environment.
SPAWN_EVENTS = {"subprocess.Popen": 3, "os.posix_spawn": 2, "os.system": None}


def guard_binding(handoff: Handoff) -> None:
    families = openmp.families_in_reach(os.environ, [sys.prefix, sys.base_prefix], [])
    if "LLVM" in families:  # a wrapper such as `env` hid it from `cpuenv run`
        stop_binding(handoff)
    elif "Intel" in families and is_first("spawn"):
        sys.addaudithook(before_spawn)


def before_spawn(event: str, arguments: tuple[Any, ...]) -> None:
    """Programs other than Python have no start-up hook, so they must not inherit the binding."""
    if event in SPAWN_EVENTS and (handoff := read_handoff(os.environ)):
        stop_binding(handoff)
        position = SPAWN_EVENTS[event]
        copy = None if position is None else arguments[position]
        if isinstance(copy, dict) and handoff.binds(copy):
            copy["KMP_AFFINITY"] = NO_BINDING

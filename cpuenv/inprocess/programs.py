"""In a trainer that may bind its threads, keep the programs that it starts from doing so too."""

from __future__ import annotations

import os
import sys

from ..libraries import openmp
from ..policy import kmp
from ..policy.handoff import Handoff, read_handoff
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The audit events that start a program, and where each has the environment.
SPAWN_EVENTS = {"subprocess.Popen": 3, "os.posix_spawn": 2, "os.system": None}


def guard_programs(handoff: Handoff) -> None:
    families = openmp.families_here()
    if "LLVM" in families:  # a wrapper such as `env` hid it from `cpuenv run`
        kmp.replace(os.environ)
    elif "Intel" in families and not STATE.guards_programs:
        STATE.guards_programs = True
        sys.addaudithook(before_spawn)


def before_spawn(event: str, arguments: tuple[Any, ...]) -> None:
    """Programs other than Python have no start-up hook, so they must not inherit the binding."""
    if event in SPAWN_EVENTS and (handoff := read_handoff(os.environ)):
        position = SPAWN_EVENTS[event]
        for environ in os.environ, None if position is None else arguments[position]:
            if environ is os.environ or isinstance(environ, dict):
                kmp.stop_ours(environ, handoff.binding)

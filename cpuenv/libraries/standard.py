"""Modules of the standard library, other than its pools."""

from __future__ import annotations

import os

from ..hints import Any, Patch
from ..policy import kmp
from ..policy.handoff import read_handoff
from ..policy.state import RANK
from ..policy.variables import change
from .library import Library, patches
from .patching import SINGLE_THREADED, add_signatures, around


class Subprocess(Library):
    name = "subprocess"

    @patches("subprocess", "gevent.subprocess", needs="Popen._execute_child")
    def follow_the_jobs_settings(self, module: Any) -> None:
        @around(module.Popen, "_execute_child")
        def execute(*arguments: Any, **more: Any) -> Patch:
            if (env := arguments[7]) is None:
                yield from self.runtime.starting_program()
            elif plan := read_handoff(env):
                env = dict(env)
                if env.get("LOCAL_RANK") != os.environ.get("LOCAL_RANK"):
                    self.runtime.starting_child(RANK)
                change(env, self.runtime.overrides.changes_for(env))
                kmp.stop_ours(env, plan.binding)
                yield (*arguments[:7], env, *arguments[8:]), more


class Inspect(Library):
    name = "inspect"

    @patches("inspect", needs="signature")
    def give_our_wrappers_signatures(self, module: Any) -> None:
        add_signatures(module)


class Ctypes(Library):
    name = "ctypes"

    @patches("ctypes", needs="CDLL.__getitem__")
    def see_libgomp_load(self, module: Any) -> None:
        @around(module.CDLL, "__init__")
        def load(library: Any, name: Any, mode: int = 0, *_: Any, **__: Any) -> Patch:
            if name and not mode & getattr(os, "RTLD_NOLOAD", 0):  # as our own calls have
                yield None
                self.runtime.look_for_libgomp(name)

        @around(module.CDLL, "__getitem__")
        def find_function(library: Any, name: Any) -> None:
            if name in SINGLE_THREADED:
                self.runtime.stop_monitor()
            elif name == "mallopt":
                from ..system.heap import JOB_HAS_SET

                JOB_HAS_SET.append(name)

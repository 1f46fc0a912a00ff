"""Modules of the standard library, other than its pools."""

from __future__ import annotations

import os

from ..hints import Any, Patch
from ..policy import kmp
from ..policy.handoff import read_handoff
from ..policy.variables import change
from .library import Library, patches
from .patching import add_signatures, around


class Subprocess(Library):
    name = "subprocess"

    @patches("subprocess")
    def follow_the_jobs_settings(self, module: Any) -> None:
        @around(module.Popen, "_execute_child")
        def execute(*arguments: Any, **more: Any) -> Patch:
            if (env := arguments[7]) is None:
                yield from self.runtime.starting_program()
            elif plan := read_handoff(env):
                env = dict(env)
                self.runtime.has_ranks |= env.get("LOCAL_RANK") != os.environ.get("LOCAL_RANK")
                change(env, self.runtime.overrides.changes_for(env))
                kmp.stop_ours(env, plan.binding)
                yield (*arguments[:7], env, *arguments[8:]), more


class Inspect(Library):
    name = "inspect"

    @patches("inspect")
    def give_our_wrappers_signatures(self, module: Any) -> None:
        add_signatures(module)


class Ctypes(Library):
    name = "ctypes"

    @patches("ctypes")
    def see_libgomp_load(self, module: Any) -> None:
        @around(module.CDLL, "__init__")
        def load(library: Any, name: Any, mode: int = 0, *_: Any, **__: Any) -> Patch:
            if name and not mode & getattr(os, "RTLD_NOLOAD", 0):  # as our own calls have
                yield None
                self.runtime.look_for_libgomp(name)

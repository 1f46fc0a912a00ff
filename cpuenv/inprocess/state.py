"""What cpuenv remembers in a process. It is on `sys`, so the hook's copy of cpuenv shares it."""

import sys


class State:
    guards_programs = False
    started_on_old_mask = False  # Intel's or LLVM's runtime started before apply()


STATE: State = vars(sys).setdefault("_cpuenv_state", State())

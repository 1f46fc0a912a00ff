"""GNU's OpenMP after a fork: a thread that has run a team waits for workers that are gone."""

from __future__ import annotations

import ctypes
import os

from ..errors import tolerate
from ..hints import Iterable
from ..system.elf import read_binary
from .openmp import open_loaded, run_empty_team

TLS_MODULE, TLS_DATA = 9, 10  # requests of dlinfo
HANG_SECONDS = 0.3


def has_run_a_team(path: str) -> bool:
    """Whether the calling thread has, in this process or before the fork that made it.

    No call tells. But the thread's record in libgomp is all zeros until then, apart from one
    pointer to its settings. Where that cannot be read, say yes, which is safe.
    """
    libc, module, data = ctypes.CDLL(None), ctypes.c_size_t(), ctypes.c_void_p()
    with tolerate(Exception):
        runtime = open_loaded(path)
        runtime.omp_set_num_threads(runtime.omp_get_max_threads())  # makes that one pointer
        handle = ctypes.c_void_p(runtime._handle)
        if not libc.dlinfo(handle, TLS_MODULE, ctypes.byref(module)) and module.value:
            libc["__tls_get_addr"]((ctypes.c_size_t * 2)(module.value, 0))  # or dlinfo finds none
            libc.dlinfo(handle, TLS_DATA, ctypes.byref(data))
    words = read_binary(path).thread_data // ctypes.sizeof(ctypes.c_size_t)
    if not (data.value and words):
        return True
    return sum(map(bool, (ctypes.c_size_t * words).from_address(data.value))) > 1


def team_would_hang(paths: Iterable[str]) -> bool:
    """For a process whose fork no guard saw: its teams may be its own, so only a trial can tell."""
    import signal

    used = list(filter(has_run_a_team, paths))
    if not used:
        return False
    trial = os.fork()
    if trial == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
            signal.setitimer(signal.ITIMER_REAL, HANG_SECONDS)
            for path in used:
                run_empty_team(path, 2)
        finally:
            os._exit(0)
    return os.waitpid(trial, 0)[1] != 0

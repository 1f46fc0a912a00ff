"""What GNU's OpenMP has no call for: whether it would hang after a fork, and how long it spins."""

from __future__ import annotations

import ctypes
import os

from ..errors import attempt
from ..hints import Iterable
from ..system import procfs
from ..system.elf import read_binary
from .openmp import open_loaded, run_empty_team

TLS_MODULE, TLS_DATA = 9, 10  # requests of dlinfo
HANG_SECONDS = 0.3
# Its defaults: the turns that an idle thread spins, and those once it has more threads than CPUs.
USUAL_SPIN, THROTTLED_SPIN = 300_000, 100
CROWDED_SPIN = 0  # even 300 turns cost a crowd more than they saved
DISPLAY_BYTES = 16 << 10
FIRST_SPINS: dict[str, int | None] = {}


def has_run_a_team(path: str) -> bool:
    """Whether the calling thread has, in this process or before the fork that made it.

    After a fork, such a thread waits for workers that are gone.

    No call tells. But the thread's record in libgomp is all zeros until then, apart from one
    pointer to its settings. Where that cannot be read, say yes, which is safe.
    """
    libc, module, data = ctypes.CDLL(None), ctypes.c_size_t(), ctypes.c_void_p()
    with attempt(Exception):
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


class SpinCount:
    """One copy's `gomp_spin_count_var`, which its threads read each time that they wait."""

    def __init__(self, path: str, address: int) -> None:
        self.path, self.library = path, open_loaded(path)  # so that it is never unloaded
        self.word = ctypes.c_uint64.from_address(address)

    def is_confirmed(self) -> bool:
        """If libgomp says that it has this count, the only word with that value must hold it."""
        return first_spin(self.path) in (USUAL_SPIN, None)

    def set(self, may_spin: bool) -> None:
        wanted = USUAL_SPIN if may_spin else CROWDED_SPIN
        if self.word.value != wanted and self.is_confirmed():
            self.word.value = wanted


def spins_long(path: str) -> bool:
    """On hybrid Intel chips, recent versions hardly spin at all."""
    spin = first_spin(path)
    return spin is None or spin > THROTTLED_SPIN


def first_spin(path: str) -> int | None:
    """The spin count that libgomp itself gives before we change it. Before GCC 11 it cannot."""
    if path not in FIRST_SPINS:
        FIRST_SPINS[path] = None
        with attempt(Exception):
            shown = displayed_settings(path).partition(b"GOMP_SPINCOUNT = '")[2]
            FIRST_SPINS[path] = int(shown.partition(b"'")[0])
    return FIRST_SPINS[path]


def displayed_settings(path: str) -> bytes:
    """It prints them to C's `stderr`, which for that one call is a stream of ours."""
    libc, display = ctypes.PyDLL(None), ctypes.PyDLL(path, os.RTLD_NOLOAD).omp_display_env
    libc.gnu_get_libc_version()  # elsewhere, `stderr` may be a constant
    libc.fmemopen.restype = libc.calloc.restype = ctypes.c_void_p
    # Neither is ever freed, since another thread may have picked the stream up.
    text = ctypes.c_void_p(libc.calloc(DISPLAY_BYTES, 1))
    stream = ctypes.c_void_p(libc.fmemopen(text, ctypes.c_size_t(DISPLAY_BYTES - 1), b"w"))
    if not (text and stream):
        raise MemoryError
    stderr = ctypes.c_void_p.in_dll(libc, "stderr")
    usual = stderr.value
    try:
        stderr.value = stream.value
        display(1)
    finally:
        stderr.value = usual
    libc.fflush(stream)
    return ctypes.string_at(text)


def find_spin_count(path: str) -> SpinCount | None:
    """It has no symbol. Trust only the one word of its value, with the throttled count nearby."""
    lines = procfs.read("self", "maps").splitlines()
    own = [n for n, line in enumerate(lines) if line.endswith(os.fsencode(path))]
    found = []
    for line in (lines[n] for n in own if lines[n].split()[1] == b"rw-p"):
        start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
        words = list((ctypes.c_uint64 * ((end - start) // 8)).from_address(start))
        for n in (n for n, word in enumerate(words) if word == USUAL_SPIN):
            found.append(start + 8 * n if THROTTLED_SPIN in words[max(0, n - 8) : n + 9] else 0)
    return SpinCount(path, found[0]) if len(found) == 1 and found[0] else None

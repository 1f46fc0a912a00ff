"""Failures that reach the user as one line, and failures that must not reach the job.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 6 ms to import
import os

from .hints import Callable

WARNED: "set[str]" = set()
FAULTS = "_CPUENV_FAULTS"  # set by the tests: a file that gets each error of ours that is tolerated


class Failure(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class BadUsage(Failure, ValueError):
    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message, status)


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that outside text stays text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    """Write a line to stderr. A closed or full stderr must not stop the job."""
    with tolerate(OSError):
        os.write(2, f"cpuenv: {printable(message)}\n".encode())


def say_as(speaker: str, message: str) -> None:
    """For what each rank of a job says for itself."""
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    say(f"{speaker}{rank}: {message}")


def warn(message: str) -> None:
    say(f"warning: {message}")


def warn_once(message: str) -> None:
    if message not in WARNED:
        WARNED.add(message)
        warn(message)


def is_the_jobs(error: BaseException) -> bool:
    """Whether one of the job's signal handlers raised this, while our code happened to run.

    Python passes a handler the frame that it interrupts, and so the traceback shows it.
    """
    caller = error.__traceback__
    while caller and (called := caller.tb_next):
        for value in called.tb_frame.f_locals.values():
            if id(caller.tb_frame) in map(id, value if type(value) is tuple else [value]):
                return True
        caller = called
    return isinstance(error, TimeoutError)  # nothing of ours has a time limit


def note_fault(error: BaseException) -> None:
    """Let the tests see an error that the job must not."""
    if path := os.environ.get(FAULTS):
        with tolerate(OSError), open(path, "a") as file:
            __import__("traceback").print_exception(
                type(error), error, error.__traceback__, file=file
            )


class tolerate:
    """Like contextlib.suppress, but the job's own exceptions pass. With `trouble`, it warns.

    Tolerating any Exception guards against a fault of ours, which then fails the tests.
    """

    is_fault = True

    def __init__(
        self, kind: "type[Exception]", trouble: str = "", tell: "Callable[[str], None]" = warn_once
    ) -> None:
        self.kind, self.trouble, self.tell = kind, trouble, tell

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: "BaseException | None", trace: object) -> bool:
        if not isinstance(error, self.kind) or is_the_jobs(error):
            return False
        if self.is_fault and self.kind is Exception:
            note_fault(error)
        if self.trouble:
            self.tell(f"{self.trouble} ({type(error).__name__}: {error})")
        return True


class attempt(tolerate):
    """The same, for a question to which any error is an answer."""

    is_fault = False


class signals_blocked:
    """Hold back signals. A thread or process that starts meanwhile gets none until it asks to."""

    def __enter__(self) -> None:
        self.before = None
        if hasattr(signal, "pthread_sigmask"):
            self.before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            except BaseException:  # that call runs the handlers of signals that have just come
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        if self.before is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, self.before)

"""Failures that reach the user as one line and an exit status."""

from __future__ import annotations

import os
import sys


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
    try:
        os.write(2, f"cpuenv: {printable(message)}\n".encode())
    except OSError:
        pass


def warn(message: str) -> None:
    say(f"warning: {message}")


def warn_once(trouble: str, error: Exception) -> None:
    told: set[str] = vars(sys).setdefault("_cpuenv_told", set())
    if trouble not in told:
        told.add(trouble)
        warn(f"{trouble} ({type(error).__name__}: {error})")

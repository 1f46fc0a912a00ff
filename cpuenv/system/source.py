"""Tell the job's own code from its libraries'."""

from __future__ import annotations

import os
import sys

from ..hints import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__)
OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


def is_installed(path: str) -> bool:
    return path.startswith(STANDARD_LIBRARY + os.sep) or f"-packages{os.sep}" in path


def is_a_librarys(path: str) -> bool:
    return is_installed(path) or path.startswith((OUR_FOLDER, "<cpuenv", "<frozen"))


def line_of(frame: Any) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def scripts_line() -> str:
    """The line of the job's own code that led to this call, or "" if there is none."""
    frame: Any = sys._getframe()
    while frame and is_a_librarys(frame.f_code.co_filename):
        frame = frame.f_back
    return line_of(frame) if frame else ""

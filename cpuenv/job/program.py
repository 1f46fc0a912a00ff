"""Find the program that a command names, and learn what it will load."""

from __future__ import annotations

import os
import sys

from ..errors import BadUsage, Failure
from ..record import Record
from ..system.elf import Binary, read_binary

NOT_EXECUTABLE, NOT_FOUND = 126, 127


class Program(Record):
    path: str
    interpreter: str
    """The program that really runs: `path` itself, unless that is a script."""
    flags: list[str]
    """What a script's first line passes to its interpreter."""
    binary: Binary

    @property
    def prefixes(self) -> list[str]:
        """The environments that it belongs to: a virtual one, and the one that was made from."""
        paths = os.path.abspath(self.interpreter), os.path.realpath(self.interpreter)
        return list(dict.fromkeys(os.path.dirname(os.path.dirname(path)) for path in paths))

    @property
    def is_python(self) -> bool:
        return os.path.basename(self.interpreter).startswith("python")


def locate(name: str) -> str:
    """Search PATH as `env` does, with its exit statuses."""
    if "\0" in name:
        raise BadUsage("the command holds a NUL byte")
    has_folder = os.sep in name or "/" in name
    paths = [name] if has_folder else [os.path.join(f or ".", name) for f in os.get_exec_path()]
    if sys.platform == "win32":
        endings = tuple(os.environ.get("PATHEXT", ".com;.exe;.bat;.cmd").lower().split(";"))
        if not name.lower().endswith(endings):  # Windows runs nothing else
            paths = [path + ending for path in paths for ending in endings]
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if name and any(map(os.path.exists if has_folder else os.path.isfile, paths)):
        raise Failure(f"cannot run {name!r}: it is not an executable file", NOT_EXECUTABLE)
    raise Failure(f"cannot run {name!r}: command not found", NOT_FOUND)


def inspect_program(path: str) -> Program:
    interpreter, words = path, []
    try:
        with open(path, "rb") as file:
            start = file.readline(256)
        words = os.fsdecode(start[2:]).split() if start.startswith(b"#!") else []
        if words and os.path.basename(words[0]) == "env":
            del words[0]
            while words and (words[0][0] == "-" or "=" in words[0]):
                del words[0]
        interpreter = locate(words[0]) if words else path
    except (OSError, Failure):
        pass
    return Program(
        path=path, interpreter=interpreter, flags=words[1:], binary=read_binary(interpreter)
    )


def usual_python() -> Program:
    """Stands in for the command where none is named."""
    for name in "python", "python3":
        try:
            return inspect_program(locate(name))
        except Failure:
            continue
    return inspect_program(sys.executable)

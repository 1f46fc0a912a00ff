"""Where the script made a loader, which names it and tells it from others."""

from __future__ import annotations

import sys
import threading
from typing import Any, Tuple  # noqa: UP035

from torch.utils.data import DataLoader

from ..system.source import is_a_librarys, line_of

ORIGIN = "_cpuenv_origin"  # plain data among the loader's attributes, which may be pickled
# The line that names it, every line of the script that led there, and the thread.
Origin = Tuple[str, Tuple[str, ...], int]  # noqa: UP006 (a job may run Python 3.8)


def origin_of(loader: Any) -> Origin:
    """The first call notes the caller's place."""
    if ORIGIN not in vars(loader):
        vars(loader)[ORIGIN] = find_origin(loader)
    origin: Origin = vars(loader)[ORIGIN]
    return origin


def find_origin(loader: Any) -> Origin:
    frame: Any = sys._getframe(1)
    lines: list[str] = []
    maker = ""
    while frame:
        code = frame.f_code
        if not is_a_librarys(code.co_filename):
            is_subclass = code.co_name == "__init__" and frame.f_locals.get("self") is loader
            lines += [line_of(frame)] * (not is_subclass)
        elif not lines:
            if original := loader_being_copied(frame, loader):
                return original
            if code.co_name.endswith("dataloader"):  # such as a Trainer's get_eval_dataloader
                maker = code.co_name
        frame = frame.f_back
    name = ", ".join(filter(None, [*lines[:1], maker])) or "a library's loader"
    return name, (*lines, maker), threading.get_ident()


def loader_being_copied(frame: Any, loader: Any) -> Origin | None:
    """Frameworks make a loader anew from the script's, to shard it."""
    for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
        argument = frame.f_locals.get(name)
        if issubclass(type(argument), DataLoader) and argument is not loader:
            origin: Origin | None = vars(argument).get(ORIGIN)
            return origin
    return None

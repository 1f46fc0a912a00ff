"""Whether a script that has no loader workers can have some."""

from __future__ import annotations

import ast
import inspect
import multiprocessing
import pickle
import sys
import threading
from typing import Any

from ..errors import attempt, is_the_jobs


def start_method(loader: Any) -> str:
    """Asking in the usual way would fix the default, and the script's own choice would raise."""
    chosen = (loader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    usual = multiprocessing.get_all_start_methods()  # joblib's workers have a method of their own
    return str(chosen if chosen in usual else usual[0])


def is_under_a_main_guard() -> bool:
    """Whether the line that the script is at would be left out as a spawned worker imports it."""
    frame: Any = sys._current_frames()[threading.main_thread().ident or 0]
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != (
        "<module>",
        "__main__",
    ):
        frame = frame.f_back
    if frame is None or multiprocessing.parent_process():
        return True
    with attempt(Exception):
        return any(
            isinstance(node, ast.If)
            and "__main__" in ast.dump(node.test)
            and node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
            for node in ast.walk(ast.parse(inspect.getsource(sys.modules["__main__"])))
        )
    return False


class Sink:
    names_the_script = False

    def write(self, data: Any) -> None:
        self.names_the_script |= isinstance(data, bytes) and b"__main__" in data


def obstacle_to_starting(loader: Any) -> str | None:
    if multiprocessing.current_process().daemon:
        return "a daemon process may not start workers"
    if (method := start_method(loader)) == "fork":
        return None
    sink, has_file = Sink(), hasattr(sys.modules["__main__"], "__file__")
    try:
        pickle.dump((loader.dataset, loader.collate_fn), sink)
    except Exception as error:
        if is_the_jobs(error):
            raise
        return f"it cannot be pickled, which {method} needs ({error})"
    if has_file and not is_under_a_main_guard():
        return f"under {method}, a worker would rerun the script, which has no __main__ guard"
    return "workers could not import its class" if sink.names_the_script and not has_file else None

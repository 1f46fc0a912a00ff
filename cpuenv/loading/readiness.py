"""Whether a loader can have another count of workers, as far as inspecting it tells."""

from __future__ import annotations

import ast
import inspect
import multiprocessing
import pickle
import sys
import threading
from typing import Any

from torch.utils import data
from torch.utils.data import DataLoader, IterableDataset

from ..errors import attempt, is_the_jobs
from ..text import counted
from .contents import OWN_GENERATOR, Contents


def why_it_is_left_alone(loader: Any, wish: str) -> str | None:
    """The reason, and what to write in the script."""
    kind = getattr(loader, "_cpuenv_kind", type(loader))  # past the class that `watch` gives it
    dataset, workers = loader.dataset, "N" if wish == "auto" else wish
    if isinstance(dataset, IterableDataset):
        stream = "it is a stream (an IterableDataset), whose order depends on the count"
        if not (shards := shards_of(dataset)):
            advice = "if it divides its items among workers by get_worker_info()"
            return f"{stream}. Write num_workers={workers} in the script, {advice}"
        workers = str(shards if wish == "auto" else min(shards, int(wish)))
        advice = f"it has {counted(shards, 'shard')}, and each worker needs one"
        return f"{stream}. Write num_workers={workers} in the script: {advice}"
    methods = (getattr(kind, n) is getattr(DataLoader, n) for n in ("__iter__", "_get_iterator"))
    if not all(methods) or isinstance(dataset, getattr(data, "MapDataPipe", ())):
        return f"{kind.__name__} iterates in its own way. Write num_workers={workers} in the script"
    return None


def shards_of(stream: Any) -> int | None:
    """Of a Hugging Face stream."""
    with attempt(Exception):
        return int(getattr(stream, "num_shards", None) or stream.n_shards)
    return None


def obstacle_in(contents: Contents, workers: int, is_auto: bool) -> str | None:
    """A script with `workers` is ready for them, but new ones would start its generator over."""
    if not workers:
        return f"it holds {contents.hazards[0]}" if contents.hazards else None
    is_in_the_way = is_auto and OWN_GENERATOR in contents.hazards
    return f"it holds {OWN_GENERATOR}" if is_in_the_way else None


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

    def write(self, part: Any) -> None:
        self.names_the_script |= isinstance(part, bytes) and b"__main__" in part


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

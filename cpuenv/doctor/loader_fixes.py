"""Offer a loader more workers, and say what that does to its data."""

import math
from typing import NamedTuple

from ..text import counted
from .fixes import options_in_force, rerun
from .samples import Loader, Window

MOST_WORKERS = 64
WORTH_OVERLAPPING = 4  # a lone worker gains little where loading takes so many times the step
DIVIDE = "info = torch.utils.data.get_worker_info(); files = files[info.id :: info.num_workers]"
CHEAPER = "Decode and resize once, before training, and keep only the random part in the loader."
SAME_SAMPLES = "The samples and their order stay, but random augmentations get other seeds."
MAY_BE_A_STREAM = (
    "Random augmentations get other seeds. An IterableDataset must divide its items among the"
    " workers, or each of them gives every item; its order changes."
)


class Need(NamedTuple):
    workers: int
    wanted: float
    """How many would keep up."""
    load_each: float
    """The part of a CPU that one worker takes."""


def count_with_room(window: Window, need: Need) -> int:
    cpus = len(window.mask) or len(window.cpus) or max(len(e.cpus) for e in window.stepping)
    cpus_each = min(cpus, window.quota or math.inf) / max(1, len(window.stepping))
    room = min(MOST_WORKERS, max(1, round(cpus_each / max(need.load_each, 0.01))))
    return math.ceil(min(max(need.wanted, need.workers + 1), room))


def workers_fix(window: Window, need: Need, loader: Loader | None) -> tuple[str, str]:
    """Return the fix and the advice. `loader` is None where the job was seen only from outside."""
    count, flag = count_with_room(window, need), (options_in_force(window) or {}).get("num_workers")
    is_stream = bool(loader and loader.is_stream)
    if flag == "auto" and (loader is None or loader.suits_auto):
        return "", f"cpuenv already looks for the best count of workers. {CHEAPER}"
    if count <= need.workers:
        return "", f"More workers would have no CPU. {CHEAPER}"
    if loader and is_stream:
        return stream_fix(loader, need, count)
    advice = ["That many would keep up." if count >= need.wanted else "There is room for no more."]
    if need.load_each < 0.3:
        advice.append("Loading mostly waits, as on a network, so the workers need few CPUs.")
    if loader is None:
        advice.append(MAY_BE_A_STREAM)
    elif loader.obstacle:
        advice.append(f"But {loader.obstacle}. Mend that first, or workers may change the data.")
    else:
        advice.append(SAME_SAMPLES)
        if not need.workers:
            advice.append("What the dataset changes in itself then stays in a worker's copy.")
    if loader and loader.suits_auto and not flag:
        advice.append("`cpuenv run --num-workers auto` finds the count, and checks the batches.")
    follows_the_flag = flag == str(need.workers)
    in_the_script = f"DataLoader(dataset, num_workers={count})"
    return rerun(window, num_workers=count) if follows_the_flag else in_the_script, " ".join(advice)


def stream_fix(loader: Loader, need: Need, count: int) -> tuple[str, str]:
    """Each worker runs a whole IterableDataset, unless that takes its own part of the items."""
    if loader.shards and loader.shards <= need.workers:
        return "", f"The stream has {counted(loader.shards, 'shard')}, and each worker needs one."
    if loader.shards or loader.divides_itself:
        count = min(count, loader.shards or count)
        advice = "The stream divides itself among workers. Its items stay, but their order changes."
        return f"DataLoader(dataset, num_workers={count})", advice
    if not need.workers and need.wanted <= WORTH_OVERLAPPING:
        return (
            "DataLoader(dataset, num_workers=1)",
            "One worker keeps the stream's items and their order; its random numbers differ. With"
            " more, each would give every item, unless __iter__ goes by get_worker_info().",
        )
    return (
        DIVIDE,
        "Divide the stream's files or rows like that in its __iter__, or each worker gives every"
        f" item. Only then use {count} workers. The items stay, but their order changes.",
    )

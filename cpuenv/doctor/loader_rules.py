"""Findings about a trainer that waits for its loader."""

from collections.abc import Callable
from statistics import median

from ..text import counted, duration_text
from .loader_fixes import Need, workers_fix
from .samples import LOADER_NAME, Finding, Inside, Loader, Process, Thread, Window
from .stall_rules import hanging

LONG_WAIT, COSTLY_RESTARTS = 0.15, 0.1
FEWEST_STARTS = FEWEST_BATCHES = 3


def costliest(
    window: Window, seconds_lost: Callable[[Window, Loader], float], least_share: float
) -> tuple[float, Inside, Loader] | None:
    """The loader that loses the largest share of its trainer's time, if that is `least_share`."""
    costs = (
        (seconds_lost(window, loader) / trainer.loop_seconds, trainer, loader)
        for trainer in window.stepping
        for loader in trainer.loader_times
        if loader.batches >= FEWEST_BATCHES
    )
    worst = max(costs, key=lambda cost: cost[0], default=None)
    return worst if worst and worst[0] >= least_share else None


def name_of(loader: Loader) -> str:
    return f"the loader of {loader.dataset}" + f" at {loader.line}" * bool(loader.line)


def restart_seconds(window: Window, loader: Loader) -> float:
    """The time that workers which stayed would save. They would still fetch each first batch."""
    if loader.starts < FEWEST_STARTS:
        return 0.0
    fetches = [e.fetch_seconds for e in window.inside.values() if e.dataset == loader.dataset]
    return (loader.starts - 1) * max(0, loader.restarting / loader.starts - median(fetches or [0]))


def steady_wait(window: Window, loader: Loader) -> float:
    """The wait for batches, without the starts of workers."""
    first_start = loader.restarting / max(1, loader.starts)
    return loader.waiting - first_start - restart_seconds(window, loader)


def worker_restarts(window: Window) -> Finding | None:
    if not (worst := costliest(window, restart_seconds, COSTLY_RESTARTS)):
        return None
    share, _, loader = worst
    return Finding(
        "worker-restarts",
        f"{name_of(loader)} started its {counted(loader.workers, 'worker')} {loader.starts:,}"
        f" times, for {loader.batches / loader.starts:,.0f} batches each time; a start and an end"
        f" took {duration_text(loader.restarting / loader.starts)}",
        f"DataLoader(dataset, num_workers={loader.workers}, persistent_workers=True)",
        "Make that loader once, outside the loop. Its workers then keep their copy of the dataset,"
        " so what the script changes in it, as with set_epoch, no longer reaches them. Later"
        " shuffles and augmentations draw other random numbers.",
        share=share,
    )


def measured_loader_bound(window: Window) -> Finding | None:
    if not (worst := costliest(window, steady_wait, LONG_WAIT)):
        return None
    share, trainer, loader = worst
    workers, wait = loader.workers, steady_wait(window, loader) / loader.batches
    used = sum(each.batches for each in trainer.loader_times) - 1
    computing = max(1e-6, (trainer.seconds - trainer.waiting) / used)
    loading = workers * (wait + computing) if workers else wait
    children = (p.pid for p in window.processes.values() if p.parent == trainer.pid)
    fetching = children if workers else [trainer.pid]
    load = sum(map(window.demand_of, fetching)) / max(1, workers) if window.threads else 1
    return Finding(
        "loader-bound",
        f"pid {trainer.pid} waited for {name_of(loader)}, with num_workers={workers}: a batch"
        f" takes {duration_text(loading)} to load, and {duration_text(computing)} to use",
        *workers_fix(window, Need(workers, loading / computing, min(1, load)), loader),
        share=share,
    )


def loader_workers(window: Window, trainer: Process, main: Thread) -> list[Process]:
    children = [
        process
        for process in window.processes.values()
        if process.parent == trainer.pid and process.rank == trainer.rank
    ]
    if named := [child for child in children if child.name == LOADER_NAME]:
        return named
    # Other workers are loaders only if the main thread itself is taking data from them.
    # Seen from inside, it also reads for its own reports, so it must be taking steps too.
    seen = window.inside.get(trainer.pid)
    is_fed = main.read and (seen is None or seen.steps)
    return [child for child in children if child.is_worker] if is_fed else []


def seems_loader_bound(window: Window) -> Finding | None:
    """Judge by the threads' times, where no loader was timed."""
    if any(each.loader_times for each in window.inside.values()):
        return None
    stalled = awaiting_a_stall(window)
    for main in window.threads:
        if main.tid != main.pid or main.demand > 0.6 or main.pid in stalled:
            continue
        trainer = window.processes[main.pid]
        everyone = loader_workers(window, trainer, main)
        workers = [each for each in everyone if each in window.working]
        load = sum(t.demand + t.blocked for p in workers for t in window.by_process[p.pid])
        # Workers that are replaced every epoch each show only a part of the load.
        are_busy = load >= 0.6 and (load >= 0.6 * len(workers) or main.demand <= 0.3)
        is_starved = main.read and main.demand < 0.3 and not trainer.holds_gpu and not trainer.rank
        if are_busy:
            count, doing, each = max(1, round(load)), f"kept {load:.1f} CPUs busy", 1.0
        elif is_starved and any(worker.name == LOADER_NAME for worker in everyone):
            count, doing, workers = len(everyone), "mostly slept too", everyone
            each = sum(t.running for p in workers for t in window.by_process.get(p.pid, ())) / count
        else:
            continue
        living = sum(worker.pid in window.by_process for worker in workers)
        count = max(count, living if window.is_running else 0)
        return Finding(
            "loader-bound",
            f"the trainer (pid {main.pid}) was asleep {1 - main.demand:.0%} of the time, while its"
            f" {counted(len(workers), 'loader worker')} {doing}",
            *workers_fix(window, Need(count, count / max(main.demand, 0.125), each), None),
            share=1 - main.demand,
        )
    return None


def awaiting_a_stall(window: Window) -> set[int]:
    return {window.processes[pid].parent for pid in hanging(window.stalls, window.processes)}

"""Findings about a trainer that waits: for its loader, for another rank, or for ever."""

import math

from ..text import counted, duration_text, size_text
from .fixes import options_in_force, rerun
from .samples import Finding, Process, Thread, Window

MOST_WORKERS, LONG_WAIT = 64, 0.15
AUTO = " `cpuenv run --num-workers auto` finds the count with no change to the script."
PREPARE_ONCE = "dataset = [dataset[n] for n in range(len(dataset))]"


def loader_workers(window: Window, trainer: Process, main: Thread) -> list[Process]:
    children = [
        process
        for process in window.processes.values()
        if process.parent == trainer.pid and process.rank == trainer.rank
    ]
    if named := [child for child in children if child.name == "pt_data_worker"]:
        return named
    # Other workers are loaders only if the main thread itself is taking data from them.
    # Seen from inside, it also reads for its own reports, so it must be taking steps too.
    seen = window.inside.get(trainer.pid)
    is_fed = main.read and (seen is None or seen.steps)
    return [child for child in children if child.is_worker] if is_fed else []


def workers_fix(window: Window, workers: int, wanted: float, load_each: float) -> tuple[str, str]:
    """`load_each` is the part of a CPU that one worker takes."""
    trainers = max(1, len(window.stepping))
    cpus = min(len(window.mask) or len(window.cpus), window.quota or math.inf) / trainers
    room = min(MOST_WORKERS, round(cpus / max(load_each, 0.01)))
    count = min(math.ceil(min(wanted, MOST_WORKERS + 1)), max(1, room))
    if count <= workers:
        return PREPARE_ONCE, "More workers have no room: prepare the data once, or add CPUs." + AUTO
    advice = (
        "That many would keep up." if count >= wanted else "There is room for no more than that."
    )
    if load_each < 0.3:
        advice += " Loading mostly waits, as on a network, so the workers need few CPUs."
    return f"DataLoader(dataset, num_workers={count}, persistent_workers=True)", advice + AUTO


def measured_loader_bound(window: Window) -> Finding | None:
    timed = (each for each in window.stepping if each.loader_workers is not None)
    seen = max(timed, key=lambda each: each.waiting / each.seconds, default=None)
    if seen is None or (share := seen.waiting / seen.seconds) < LONG_WAIT:
        return None
    workers = seen.loader_workers or 0
    loading = (workers * seen.seconds if workers else seen.waiting) / seen.steps
    computing = max(1e-6, (seen.seconds - seen.waiting) / seen.steps)
    children = (p.pid for p in window.processes.values() if p.parent == seen.pid)
    load = sum(map(window.demand_of, children)) / workers if workers else window.demand_of(seen.pid)
    return Finding(
        "loader-bound",
        f"pid {seen.pid} waited for data {share:.0%} of the time, with num_workers={workers}:"
        f" a batch takes {duration_text(loading)} to load, and {duration_text(computing)} to use",
        *workers_fix(window, workers, max(loading / computing, workers + 1), min(1, load)),
        severity=share,
    )


def loader_bound(window: Window) -> Finding | None:
    if any(each.loader_workers is not None for each in window.stepping):
        return measured_loader_bound(window)
    for main in window.threads:
        if main.tid != main.pid or main.demand > 0.6:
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
        elif is_starved and any(worker.name == "pt_data_worker" for worker in everyone):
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
            *workers_fix(window, count, count / max(main.demand, 0.125), each),
            severity=1 - main.demand,
        )
    return None


def small_shm(window: Window) -> Finding | None:
    size, free = window.shared_memory or (0, 0)
    need = max((each.shared_bytes for each in window.inside.values()), default=0)
    has_workers = any(each.name == "pt_data_worker" for each in window.processes.values())
    if not size or not (need > size or (has_workers and free < 0.1 * size)):
        return None
    wanted = f"{math.ceil(2 * max(need, size) / 2**30)}g"
    seen = (
        f"the loader's batches need {size_text(need)}"
        if need > size
        else f"{size_text(free)} was free"
    )
    return Finding(
        "small-shm",
        f"workers pass batches through /dev/shm, which holds {size_text(size)}; {seen}",
        f"sudo mount -o remount,size={wanted} /dev/shm",
        f"For a container, start it with --shm-size={wanted}. num_workers=0 needs none.",
        severity=1.1,
    )


def straggler(window: Window) -> Finding | None:
    ranks = [each for each in window.stepping if each.rank is not None]
    if len(ranks) < 2:
        return None
    slow, *_, idle = sorted(ranks, key=lambda each: each.blocked / each.seconds)
    most, least = (min(1, each.blocked / each.seconds) for each in (idle, slow))
    if most - least < 0.3:
        return None
    has_less = max(slow.pools.values(), default=1) < max(idle.pools.values(), default=1)
    has_less |= len(slow.cpus) < 0.75 * len(idle.cpus)
    return Finding(
        "straggler",
        f"rank {idle.rank} waited {most:.0%} of the time for rank {slow.rank} (pid {slow.pid}),"
        f" which waited {least:.0%}",
        rerun(window) if has_less else "",
        "That rank has fewer CPUs or threads."
        if has_less
        else "Look for work that only this rank does, such as logging, or for larger batches.",
        severity=most - least,
    )


def hung(window: Window) -> Finding | None:
    for process in window.processes.values():
        if process.is_stuck:
            is_bare = options_in_force(window) is None
            return Finding(
                "hung",
                f"pid {process.pid} waits inside libgomp, and uses no CPU time. The likely cause"
                " is a fork after its parent had run OpenMP threads, which a fork does not copy",
                rerun(window, trainers=None)
                if is_bare
                else 'multiprocessing.set_start_method("spawn")',
                "Under cpuenv, such a child gets one thread, unless the job gives it more.",
                severity=2,
            )
    return None

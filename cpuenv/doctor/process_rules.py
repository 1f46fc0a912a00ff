"""Findings from what a job's processes say of themselves."""

from collections import defaultdict
from functools import partial

from ..policy.state import LOADER
from ..text import counted, duration_text, size_text
from .fixes import options_in_force, rerun
from .samples import Finding, Inside, Window

COSTLY_GC, LEAST_GC_SECONDS = 0.08, 0.5
# Without steps, the start-up cannot be told from the rest, and imports collect much.
COSTLY_GC_WITHOUT_STEPS, LEAST_GC_SECONDS_WITHOUT_STEPS = 0.2, 2.0
NOTABLE_COPY = 80 << 20
MOSTLY_ASLEEP, SPINNING = 0.6, 0.3


def straggler(window: Window) -> Finding | None:
    def waited(rank: Inside) -> float:
        return min(1, rank.blocked / rank.loop_seconds)

    ranks = [each for each in window.stepping if each.rank is not None]
    if len(ranks) < 2:
        return None
    slow, *_, idle = sorted(ranks, key=waited)
    if waited(idle) - waited(slow) < 0.3:
        return None
    has_less = max(slow.pools.values(), default=1) < max(idle.pools.values(), default=1)
    has_less |= len(slow.cpus) < 0.75 * len(idle.cpus)
    return Finding(
        "straggler",
        f"rank {idle.rank} waited {waited(idle):.0%} of the time for rank {slow.rank}"
        f" (pid {slow.pid}), which waited {waited(slow):.0%}",
        rerun(window) if has_less else "",
        "That rank has fewer CPUs or threads."
        if has_less
        else "Look for work that only this rank does, such as logging, or for larger batches.",
        share=waited(idle) - waited(slow),
    )


def collects_much(process: Inside) -> bool:
    share = process.gc / process.loop_seconds
    if process.steps:
        return share >= COSTLY_GC and process.gc >= LEAST_GC_SECONDS
    return share >= COSTLY_GC_WITHOUT_STEPS and process.gc >= LEAST_GC_SECONDS_WITHOUT_STEPS


def garbage_collection(window: Window) -> Finding | None:
    trainers = [each for each in window.inside.values() if each.kind != LOADER]
    worst = max(filter(collects_much, trainers), key=lambda each: each.gc, default=None)
    if worst is None:
        return None
    for_others = min(worst.blocked, sum(each.gc for each in window.stepping if each is not worst))
    waited = f", and waited up to {duration_text(for_others)} for other ranks to do the same"
    return Finding(
        "gc",
        f"pid {worst.pid} spent {duration_text(worst.gc)} in Python's garbage collector"
        + waited * (for_others > 0.1 * worst.gc),
        "gc.freeze(); gc.set_threshold(50_000)  # once the data and the model are built",
        "The collector then skips what lives for the whole run, and runs less often. Tensors that"
        " are part of a reference cycle are freed later.",
        share=(worst.gc + for_others) / worst.loop_seconds,
    )


def copy_on_write(window: Window) -> Finding | None:
    copies: dict[tuple[int, str], list[int]] = defaultdict(list)
    for pid in window.inside.keys() & window.processes.keys():
        worker, shared = window.inside[pid], window.processes[pid].shared_dirty
        if worker.dataset and shared is not None:
            copies[worker.parent, worker.dataset].append(worker.inherited_bytes - shared)
    for (trainer, dataset), sizes in copies.items():
        # A worker that is alone, or the last, also owns each page that its trainer has rewritten.
        size = sorted([0, *sizes])[-2]
        if size >= NOTABLE_COPY:
            loaders = window.inside[trainer].loader_times if trainer in window.inside else []
            workers = max([2, *(each.workers for each in loaders if each.dataset == dataset)])
            return Finding(
                "copy-on-write",
                f"the workers that read {dataset} each copied {size_text(size)} of their trainer's"
                " memory: to read a Python object is to write its reference count",
                "self.rows = numpy.array([pickle.dumps(row) for row in rows])",
                "Read a row with pickle.loads(self.rows[n]). That pads each row to the longest, so"
                " where rows differ much in size, keep them in an Arrow table instead.",
                stake=f"{size_text(size * workers)} of memory",
            )
    return None


def spinning_load(window: Window, process: Inside) -> float:
    """The CPUs that a pool's threads use beyond its leader, which works whenever they do."""
    threads = window.by_process.get(process.pid, [])
    pythons = [t for t in threads if t.tid in (process.pid, *process.python_threads)]
    leading = sum(thread.demand for thread in pythons)
    names = {thread.name for thread in pythons}  # other libraries name their threads
    others = (thread for thread in threads if thread not in pythons and thread.name in names)
    extras = [t.running - leading for t in others if t.running - leading >= SPINNING]
    is_a_pool = len(extras) < max(process.pools.values(), default=0)
    return sum(extras) if is_a_pool and leading <= MOSTLY_ASLEEP else 0.0


def idle_spin(window: Window) -> Finding | None:
    if (options_in_force(window) or {}).get("wait") == "sleep":
        return None
    for process in window.inside.values():
        load = spinning_load(window, process)
        if load and window.mostly(partial(spinning_load, process=process)):
            return Finding(
                "idle-spin",
                f"the idle threads of pid {process.pid} kept {load:.1f} CPUs busy by spinning,"
                " while it slept or waited between small operations",
                rerun(window, wait="sleep"),
                "That frees the CPUs for loaders and other jobs. This job may get no faster.",
                stake=f"{duration_text(load * window.span)} of CPU time",
            )
    return None


def late_setting(window: Window) -> Finding | None:
    for late in (each for process in window.inside.values() for each in process.late_settings):
        pools = (f"{name} still has {counted(n, 'thread')}" for name, n in late["pools"].items())
        return Finding(
            "late-setting",
            f"{late['line']} sets {late['name']}={late['count']} after a library has read it:"
            f" {', '.join(pools)}",
            rerun(window, threads=late["count"]),
            "Or move that line above the imports. Another count can change a result's last bits.",
            stake="the count that the script asks for",
        )
    return None

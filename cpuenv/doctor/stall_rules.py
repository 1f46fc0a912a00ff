"""Findings about a job that stops: it hangs, or runs out of shared memory or of files."""

import math

from ..text import size_text
from .fixes import options_in_force, rerun
from .samples import DEADLOCK, LOADER_NAME, LOCK, OTHER_WAIT, Finding, Process, Stall, Window

WHOLE_JOB = "the whole job"
LOADERS_PATIENCE = {DEADLOCK: 0, LOCK: 10, OTHER_WAIT: 120}  # seconds; slow storage is no hang
NEARLY_ALL = 0.9
SPAWN = 'multiprocessing.set_start_method("spawn")'
SPAWN_NEEDS = 'The script then needs `if __name__ == "__main__":`, and data that can be pickled.'


def hanging(stalls: dict[int, Stall], processes: dict[int, Process]) -> dict[int, Stall]:
    def hangs(process: Process, stall: Stall) -> bool:
        if process.name == LOADER_NAME:  # an idle one wakes every 5 s
            return stall.is_awaited and stall.seconds >= LOADERS_PATIENCE[stall.wait]
        is_awaited = process.is_worker and stall.is_awaited and stall.wait == DEADLOCK
        return is_awaited or stall.library == "libgomp"

    return {pid: stall for pid, stall in stalls.items() if hangs(processes[pid], stall)}


def hung(window: Window) -> Finding | None:
    for pid, stall in hanging(window.stalls, window.processes).items():
        process, is_bare = window.processes[pid], options_in_force(window) is None
        who = "loader worker" if process.name == LOADER_NAME else "pid"
        what = "something outside itself" if stall.wait == OTHER_WAIT else "a lock"
        where = "Python code" if "python" in stall.library else stall.library
        evidence = f"{who} {pid} has not run for {stall.seconds:.0f} s: it waits for {what}"
        evidence += f", in {where}" * bool(where)
        if stall.wait == DEADLOCK:
            evidence += ". The likely cause is a fork, which does not copy the parent's threads"
            fix, advice = SPAWN, SPAWN_NEEDS
        else:
            fix, advice = f"py-spy dump --pid {pid}", "While it hangs, that shows the line."
        if stall.library == "tokenizers":
            fix = 'os.environ["TOKENIZERS_PARALLELISM"] = "false"'
            advice = "Put it at the top of the script, in place of any other value."
        elif stall.library == "libgomp" and is_bare:
            fix, advice = rerun(window, trainers=None), "Under cpuenv, such a child has one thread."
        return Finding("hung", evidence, fix, advice, share=1, stake=WHOLE_JOB)
    return None


def small_shm(window: Window) -> Finding | None:
    size, free = window.shared_memory or (0, 0)
    need = max((each.shared_bytes for each in window.inside.values()), default=0)
    has_workers = any(each.name == LOADER_NAME for each in window.processes.values())
    if not size or not (need > size or (has_workers and free < (1 - NEARLY_ALL) * size)):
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
        share=1,
        stake=WHOLE_JOB,
    )


def open_files(window: Window) -> Finding | None:
    views = [(each.pid, each.files) for each in window.inside.values()]
    views += [(each.pid, each.files) for each in window.processes.values()]
    for pid, (count, limit, ceiling) in ((pid, files) for pid, files in views if files):
        if count >= NEARLY_ALL * limit:
            has_workers = any(each.name == LOADER_NAME for each in window.processes.values())
            raising = f"ulimit -n {ceiling}" if ceiling > limit else ""
            copying = "kept.append(copy.deepcopy(batch))"
            return Finding(
                "open-files",
                f"pid {pid} had {count:,} files open, and its limit is {limit:,}",
                copying if has_workers else raising,
                "Each tensor from a loader's worker holds a file for as long as it lives, so keep"
                " a copy instead." + f" `{raising}` raises the limit." * bool(raising)
                if has_workers
                else "Look for files or sockets that the script does not close.",
                share=1,
                stake=WHOLE_JOB,
            )
    return None

"""Findings about threads that lack a CPU, and CPUs that lack a thread."""

from ..cpulist import format_list, name_cpus
from ..text import counted
from .fixes import rerun
from .samples import Finding, Window


def throttled(window: Window) -> Finding | None:
    seen, queued = window.throttling, sum(thread.queued for thread in window.threads)
    if not seen or seen.periods < 0.2 or seen.stalled < 0.1 or queued < 0.1:
        return None
    demand = sum(thread.demand for thread in window.threads)
    return Finding(
        "throttled",
        f"a cgroup quota of {seen.quota:g} CPUs stopped the job in {seen.periods:.0%} of the"
        f" scheduler's periods; its {counted(len(window.busy), 'busy thread')} wanted"
        f" {demand:.1f} CPUs",
        rerun(window),
        "That sizes the pools for the quota. Only a higher quota gives the job more CPU time.",
        severity=0.5 + queued / demand / 2,
    )


def stacked(window: Window) -> Finding | None:
    worst = None
    for mask in map(set, {thread.mask for thread in window.busy}):
        confined = [thread for thread in window.busy if mask.issuperset(thread.mask)]
        excess = sum(thread.demand for thread in confined) - len(mask)
        idle = window.idle(window.cpus.keys() - mask)
        # One spare CPU beside a large crowd, as CPU0 often is, would mend nothing.
        if excess >= max(0.4, 0.2 * len(mask)) and idle >= max(0.5, 0.2 * len(mask)):
            lost = min(excess, idle) / (len(mask) + min(excess, idle))
            worst = max(worst or (0.0, 0, "", 0.0), (lost, len(confined), name_cpus(mask), idle))
    if worst is None:
        return None
    lost, threads, cpus, idle = worst
    restart = "remove taskset and any binding variable, and start it with `cpuenv run`."
    return Finding(
        "stacked",
        f"{threads} busy threads are confined to {cpus}, while the cpuset's other CPUs have"
        f" {idle:.1f} CPUs of idle time",
        f"cpuenv pin {next(iter(window.processes))}" if window.is_running else rerun(window),
        f"For the next run, {restart}",
        severity=0.5 + lost / 2,
    )


def oversubscribed(window: Window) -> Finding | None:
    cpus = len(window.mask)
    demand = sum(thread.demand for thread in window.threads)
    queued = sum(thread.queued for thread in window.threads)
    if not cpus or demand < 0.5:
        return None
    room = cpus + (window.idle(window.cpus.keys() - window.mask) if stacked(window) else 0)
    steady = sum(thread.demand >= 0.5 for thread in window.threads)
    waited = f"they spent {queued / demand:.0%} of that time waiting for a CPU"
    if demand >= 1.6 * room or (steady > room and demand >= 1.2 * room):
        too_many = len(window.working) > cpus
        return Finding(
            "oversubscribed",
            f"{demand:.1f} threads in {counted(len(window.working), 'process')} were runnable on"
            f" {counted(cpus, 'CPU')} on average; {waited}",
            rerun(window),
            f"Also run no more than {counted(cpus, 'busy process')}."
            if too_many
            else "Also remove any thread count that the program sets itself.",
            severity=queued / demand * (0.5 if room > cpus else 1) + 0.2,
        )
    others = sum(window.cpus[cpu].busy for cpu in window.mask & window.cpus.keys()) - (
        demand - queued
    )
    if queued >= 0.35 * demand and others >= 0.3 * cpus and not throttled(window):
        jobs = max(2, round(demand / max(demand - queued, 0.05)))
        return Finding(
            "oversubscribed",
            f"other processes used {others:.1f} of the job's {counted(cpus, 'CPU')}, where it had"
            f" {demand:.1f} runnable threads; {waited}",
            rerun(window, "--trainers", str(jobs), "--claim"),
            "Start the other jobs that way too, so that each has CPUs of its own.",
            severity=queued / demand,
        )
    return None


def is_serial(window: Window) -> bool:
    """Whether one process, or each rank, keeps just one CPU busy while as many again idle."""
    working = window.working
    if not working or (len(working) > 1 and any(process.rank is None for process in working)):
        return False
    loads = [sum(thread.demand for thread in window.by_process[p.pid]) for p in working]
    spare = min(window.idle(window.mask), (window.quota or float("inf")) - sum(loads))
    return all(0.6 <= load <= 1.2 for load in loads) and spare >= 0.6 * len(working)


def serial(window: Window) -> Finding | None:
    if any(process.holds_gpu for process in window.processes.values()):
        return None
    if not (is_serial(window) and all(is_serial(part) for part in window.parts if part.working)):
        return None
    process = window.working[0]
    load = sum(thread.running for thread in window.by_process[process.pid])
    limited = (process.settings or {}).get("OMP_NUM_THREADS") == "1"
    return Finding(
        "serial",
        f"one thread at a time does the work of pid {process.pid} ({load:.1f} CPUs), while"
        f" {window.idle(window.mask):.1f} of its {len(window.mask)} CPUs idle"
        + ("; it was started with OMP_NUM_THREADS=1" if limited else ""),
        rerun(window) if limited else "for batch in cpuenv.watch(loader): ...",
        "That raises the thread count to the job's share."
        if limited
        else "That shows whether the time goes to loading data, which DataLoader workers can"
        " share, or to Python code and small operations, which need larger batches.",
        severity=0.25,
    )


def cpu0_interrupts(window: Window) -> Finding | None:
    used = {cpu for thread in window.busy for cpu in thread.seen_on} & window.cpus.keys()
    if not used or len(window.cpus) < 2:
        return None
    cpu = max(used, key=lambda cpu: window.cpus[cpu].interrupts)
    share = window.cpus[cpu].interrupts
    elsewhere = (sum(each.interrupts for each in window.cpus.values()) - share) / (
        len(window.cpus) - 1
    )
    if share < 0.1 or share < 3 * elsewhere:
        return None
    rest = (window.mask - {cpu}) or (window.cpus.keys() - {cpu})
    return Finding(
        "cpu0-interrupts",
        f"the job runs on CPU {cpu}, which spends {share:.0%} of its time on interrupts;"
        f" the other CPUs spend {elsewhere:.0%}",
        rerun(window, *(["--cpu0", "avoid"] if cpu == 0 else ["--cpus", format_list(rest)])),
        "A team of threads is only as fast as its slowest member.",
        severity=0.3 + share,
    )

"""Findings about threads that lack a CPU, and CPUs that lack a thread."""

from ..cpulist import format_list, name_cpus
from ..text import counted, whole_number
from .fixes import claims, job_command, options_in_force, rerun, spawns, trainers_of
from .samples import LOADER_NAME, Finding, Inside, Window

LONG_IMPORTS = 3.0  # seconds


def outgrows_its_plan(process: Inside) -> bool:
    return 0 < process.share < max(process.pools.values(), default=0)


def own_threads_fix(window: Window, room: float, demand: float) -> str:
    """For a job that wants `demand` CPUs where it has `room`."""
    pools = [size for each in window.inside.values() for size in each.pools.values()]
    counts = (whole_number((p.settings or {}).get("OMP_NUM_THREADS")) for p in window.working)
    given = max(filter(None, counts), default=0)
    if options_in_force(window) is None:
        # A plan cures pools that are too large, but not many threads that each call one.
        is_nested = len(window.working) == 1 and 1 < max(pools, default=0) <= room
        return rerun(window, threads=max(1, int(max(pools) * room / demand)) if is_nested else None)
    if any(map(outgrows_its_plan, window.inside.values())):
        return "torch.set_num_threads(cpuenv.plan().threads)  # or drop the job's own count"
    if given > 1:
        return rerun(window, threads=max(1, min(given - 1, int(given * room / demand))))
    return ""


def neighbours_fix(window: Window, jobs: int) -> tuple[str, str]:
    ranks, options = trainers_of(window), options_in_force(window) or {}
    jobs = min(jobs, len(window.mask) // max(1, ranks))
    if jobs > 1 and not claims(window):
        inner = f"cpuenv run --trainers {ranks} --spawn -- " if spawns(window) else ""
        fix = f"cpuenv run --trainers {jobs} --claim -- {inner}{job_command(window)}"
        return fix, "Start the other jobs that way too, so that each has CPUs of its own."
    pools = [size for each in window.inside.values() for size in each.pools.values()]
    has_threads = max(pools) > 1 if pools else len(window.busy) > ranks
    if has_threads and options.get("threads") != "auto":
        return rerun(
            window, threads="auto"
        ), "The machine is full. That makes do with what is left."
    return (
        "ps -eo pid,user,pcpu,psr,comm --sort=-pcpu | head",
        "The machine is full, so no plan can help. That lists who uses it.",
    )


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
        own_threads_fix(window, seen.quota, demand),
        "Only a higher quota gives the job more CPU time.",
        share=queued / demand,
    )


def stacked(window: Window) -> Finding | None:
    return stacked_now(window) if window.mostly(stacked_now) else None


def stacked_now(window: Window) -> Finding | None:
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
        share=lost,
    )


def oversubscribed(window: Window) -> Finding | None:
    return oversubscribed_now(window) if window.mostly(oversubscribed_now) else None


def oversubscribed_now(window: Window) -> Finding | None:
    threads, cpus = window.threads, len(window.mask)
    if (options_in_force(window) or {}).get("num_workers") == "auto":  # it tries too many, too
        threads = [each for each in threads if window.processes[each.pid].name != LOADER_NAME]
    demand = sum(thread.demand for thread in threads)
    queued = sum(thread.queued for thread in threads)
    if not cpus or demand < 0.5:
        return None
    room = cpus + (window.idle(window.cpus.keys() - window.mask) if stacked_now(window) else 0)
    steady = sum(thread.demand >= 0.5 for thread in threads)
    waited = f"they spent {queued / demand:.0%} of that time waiting for a CPU"
    if demand >= 1.6 * room or (steady > room and demand >= 1.2 * room):
        too_many = len(window.working) > cpus
        return Finding(
            "oversubscribed",
            f"{demand:.1f} threads in {counted(len(window.working), 'process')} were runnable on"
            f" {counted(cpus, 'CPU')} on average; {waited}",
            own_threads_fix(window, cpus, demand),
            f"Also run no more than {counted(cpus, 'busy process')}."
            if too_many
            else "Also remove any thread count that the program sets itself.",
            share=queued / demand * (0.5 if room > cpus else 1),
        )
    everyones = sum(window.cpus[cpu].busy for cpu in window.mask & window.cpus.keys())
    others = everyones - sum(thread.running for thread in window.threads)
    if queued >= 0.35 * demand and others >= 0.3 * cpus and window.busy and not throttled(window):
        jobs = max(2, round(demand / max(demand - queued, 0.05)))
        return Finding(
            "oversubscribed",
            f"other processes used {others:.1f} of the job's {counted(cpus, 'CPU')}, where it had"
            f" {demand:.1f} runnable threads; {waited}",
            *neighbours_fix(window, jobs),
            share=queued / demand,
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
    may_be_imports = not (window.is_running or window.stepping) and window.seconds < LONG_IMPORTS
    if may_be_imports or any(process.holds_gpu for process in window.processes.values()):
        return None
    if not (is_serial(window) and all(is_serial(part) for part in window.parts if part.working)):
        return None
    process = window.working[0]
    load = sum(thread.running for thread in window.by_process[process.pid])
    limited = (process.settings or {}).get("OMP_NUM_THREADS") == "1"
    fix = f"py-spy top --pid {process.pid}" if window.is_running else "python -m cProfile SCRIPT"
    advice = (
        "That shows which code it is. Python code and small operations run on one thread;"
        " larger batches may use more."
    )
    return Finding(
        "serial",
        f"one thread at a time does the work of pid {process.pid} ({load:.1f} CPUs), while"
        f" {window.idle(window.mask):.1f} of its {len(window.mask)} CPUs idle"
        + ("; it was started with OMP_NUM_THREADS=1" if limited else ""),
        rerun(window, threads=None) if limited else fix,
        "That raises the thread count to the job's share." if limited else advice,
        stake=f"{window.idle(window.mask):.1f} idle CPUs",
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
        rerun(window, cpu0="avoid") if cpu == 0 else rerun(window, cpus=format_list(rest)),
        "A team of threads is only as fast as its slowest member.",
        share=share,
    )

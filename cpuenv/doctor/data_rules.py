"""Findings about waiting for data, and about memory."""

from ..cpulist import format_list
from ..text import counted, size_text
from .fixes import rerun
from .samples import Finding, Process, Thread, Window

# Low estimates of the kernel's time for a fault. They tell faults from its other work.
SMALL_FAULT_SECONDS, HUGE_FAULT_SECONDS = 1e-6, 100e-6
BULK_BYTES_PER_SECOND = 20e6
NOTABLE_MEMORY = 16 << 20


def loader_workers(window: Window, trainer: Process, main: Thread) -> list[Process]:
    children = [
        process
        for process in window.processes.values()
        if process.parent == trainer.pid and process.rank == trainer.rank
    ]
    if named := [child for child in children if child.name == "pt_data_worker"]:
        return named
    # Other workers are loaders only if the main thread itself is taking data from them.
    return [child for child in children if child.is_worker] if main.read else []


def loader_bound(window: Window) -> Finding | None:
    for main in window.threads:
        if main.tid != main.pid or main.demand > 0.6:
            continue
        workers = [
            p
            for p in loader_workers(window, window.processes[main.pid], main)
            if p in window.working
        ]
        load = sum(t.demand + t.blocked for p in workers for t in window.by_process[p.pid])
        # Workers that are replaced every epoch each show only a part of the load.
        if load < 0.6 or (load < 0.6 * len(workers) and main.demand > 0.3):
            continue
        spare = round(min(window.idle(window.mask), (window.quota or float("inf")) - load))
        return Finding(
            "loader-bound",
            f"the trainer (pid {main.pid}) was asleep {1 - main.demand:.0%} of the time, while its"
            f" {counted(len(workers), 'loader worker')} kept {load:.1f} CPUs busy",
            f"DataLoader(dataset, num_workers={round(load) + max(0, spare)},"
            " persistent_workers=True, worker_init_fn=cpuenv.worker_init)",
            f"There is room for {counted(spare, 'more worker')}."
            if spare > 0
            else "No CPU is left for more workers: prepare the data ahead of time, or add CPUs.",
            severity=1 - main.demand,
        )
    return None


def io_stall(window: Window) -> Finding | None:
    threads = window.threads
    # Reads from the page cache count too, but not what the job passes to itself through pipes.
    read = max(
        sum(t.disk_read for t in threads), sum(t.read - t.written + t.disk_written for t in threads)
    )
    written = sum(thread.disk_written for thread in threads)
    rate = (read + written) / window.seconds

    def stalled(thread: Thread) -> float:
        own = max(thread.read, thread.disk_read) + thread.disk_written
        is_bulk = min(rate, own / window.seconds) >= BULK_BYTES_PER_SECOND
        return (thread.blocked + thread.in_kernel * is_bulk) if own else 0.0

    shares = (sum(map(stalled, threads)) for threads in window.by_process.values())
    share = min(1.0, max(shares, default=0.0))
    if share < 0.25 or not read + written:
        return None
    is_writing = written > read
    return Finding(
        "io-stall",
        f"{share:.0%} of the time went to {'writing' if is_writing else 'reading'}:"
        f" {size_text(read)} read and {size_text(written)} written in {window.seconds:.1f} s,"
        f" {size_text(rate)}/s",
        "if step % 1000 == 0: torch.save(state, path)"
        if is_writing
        else "DataLoader(dataset, num_workers=4, prefetch_factor=4, persistent_workers=True)",
        "Write less often, or to a faster disk."
        if is_writing
        else "Read ahead in workers. `cpuenv doctor --data DIR` measures the storage.",
        severity=share + 0.1,
    )


def fault_share(window: Window) -> float:
    """Return the share of the job's CPU time that is in the kernel, if faults explain it."""
    running = sum(thread.running for thread in window.threads)
    kernel = sum(thread.in_kernel for thread in window.threads)
    faults = sum(thread.faults for thread in window.threads)
    explained = faults * SMALL_FAULT_SECONDS + min(faults, window.huge_faults) * HUGE_FAULT_SECONDS
    if kernel < 0.1 or explained < 0.1 * kernel * window.seconds:
        return 0.0
    # A team's other threads spin while one of them faults, which dilutes the total.
    return max(
        [kernel / running, *(t.in_kernel / t.running for t in window.threads if t.running >= 0.4)]
    )


def page_faults(window: Window) -> Finding | None:
    share = fault_share(window)
    lasting = sum(fault_share(part) >= 0.15 for part in window.parts) >= 0.7 * len(window.parts)
    if share < 0.25 or not lasting:
        return None
    rate = sum(thread.faults for thread in window.threads) / window.seconds
    is_tuned = any(
        {"GLIBC_TUNABLES", "LD_PRELOAD"} & (p.settings or {}).keys() for p in window.working
    )
    return Finding(
        "page-faults",
        f"up to {share:.0%} of CPU time is in the kernel, with {rate:,.0f} page faults a second",
        rerun(window, *(["--malloc", "tcmalloc"] if is_tuned else [])),
        "That makes the allocator keep freed memory, instead of faulting it in again at every step."
        " It gains most with tcmalloc installed.",
        severity=share,
    )


def remote_memory(window: Window) -> Finding | None:
    for process in window.working:
        sizes = process.memory_by_node
        used = {
            cpu for thread in window.busy if thread.pid == process.pid for cpu in thread.seen_on
        }
        home = [node for node, cpus in window.nodes.items() if used.intersection(cpus)]
        remote = {node: size for node, size in sizes.items() if node not in home}
        if not home or sum(remote.values()) < max(NOTABLE_MEMORY, 0.55 * sum(sizes.values())):
            continue
        share, far = sum(remote.values()) / sum(sizes.values()), max(remote, key=remote.__getitem__)
        return Finding(
            "remote-memory",
            f"pid {process.pid} runs on node {format_list(home)}, but {share:.0%} of its"
            f" {size_text(sum(sizes.values()))} is on node {format_list(remote)}",
            f"cpuenv pin {process.pid} --cpus {format_list(window.nodes[far])}"
            if window.is_running and far in window.nodes
            else rerun(window, "--cpus", format_list(window.nodes[home[0]])),
            "`cpuenv run` pins before any memory is touched, and prefers that node's.",
            severity=0.4 * share + 0.1,
        )
    return None

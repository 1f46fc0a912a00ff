"""Findings about files and memory."""

from ..cpulist import format_list
from ..text import size_text
from .fixes import rerun
from .samples import Finding, Thread, Window

# Low estimates of the kernel's time for a fault. They tell faults from its other work.
SMALL_FAULT_SECONDS, HUGE_FAULT_SECONDS = 1e-6, 100e-6
BULK_BYTES_PER_SECOND = 20e6
NOTABLE_MEMORY = 16 << 20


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
        else "cpuenv doctor --data DIR",
        "Write less often, or to a faster disk."
        if is_writing
        else "That measures the storage. Copy the data to a local disk, or read it only once.",
        share=share,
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
    running = sum(thread.running for thread in window.threads)
    is_tuned = any(
        {"GLIBC_TUNABLES", "LD_PRELOAD"} & (p.settings or {}).keys() for p in window.working
    )
    return Finding(
        "page-faults",
        f"up to {share:.0%} of CPU time is in the kernel, with {rate:,.0f} page faults a second",
        rerun(window, malloc="tcmalloc" if is_tuned else None),
        "That makes the allocator keep freed memory, instead of faulting it in again at every step."
        + " tcmalloc must be installed, and can double a job's memory." * is_tuned,
        share=share * running / sum(thread.demand for thread in window.threads),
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
            else rerun(window, cpus=format_list(window.nodes[home[0]])),
            "`cpuenv run` pins before any memory is touched, and prefers that node's.",
            stake="the speed of its memory",
        )
    return None

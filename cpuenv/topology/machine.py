"""What is known about a machine."""

from __future__ import annotations

from ..hints import Callable, Iterable
from ..record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable


NVIDIA, AMD = "0x10de", "0x1002"


class Gpu(Record):
    address: str
    vendor: str
    cpus: list[int] = []  # noqa: RUF012
    """The online CPUs beside it."""
    model: str = ""
    uuid: str = ""
    minor: int | None = None
    """The number of its device file."""
    is_open: bool | None = True
    """Whether this process may use that file. None: only some GPUs are open, but which?"""
    is_in_order: bool = False
    """Whether its place in the list is certain to be that in the vendor's runtime."""


class Machine(Record):
    """The CPUs of a machine, and what this process may use of them. CPU lists are sorted."""

    online: list[int]
    cores: list[list[int]]
    sockets: list[list[int]]
    numa_nodes: list[list[int]]
    node_ids: list[int]
    """The kernel's number for each of `numa_nodes`."""
    l3_groups: list[list[int]]
    allowed: list[int]
    fast_cpus: list[int]
    """All online CPUs, unless the chip has fast and slow cores."""
    isolated: list[int]
    hyperthreading: bool
    quota: float | None
    """The cgroup's limit, in CPUs."""
    gpus: list[Gpu]
    """In the vendor's order, else PCI's. Read only on a machine with several NUMA nodes."""
    can_pin: bool
    source: str


class Layout(Record):
    """One source's account of the CPUs. Without `cores`, it knows only which are online."""

    source: str
    online: list[int]
    cores: list[list[int]] | None = None
    sockets: list[list[int]] | None = None
    l3_groups: list[list[int]] | None = None
    nodes: dict[int, list[int]] | None = None
    fast: list[int] | None = None


def group_by(cpus: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for cpu in cpus:
        groups.setdefault(key(cpu), []).append(cpu)
    return list(groups.values())


def index_of(groups: Iterable[Iterable[int]]) -> dict[int, int]:
    """Map each CPU to the position of its group."""
    return {cpu: position for position, group in enumerate(groups) for cpu in group}

"""What the start-up hook does in each Python process of a job.

Each import costs about a tenth of the hook's 3 ms. So this module, handoff, offspring and ranks
import nothing else on the usual paths, not even __future__: hence their quoted annotations.
"""

import os
import sys

from .handoff import VARIABLE, Handoff, Seat, gpus_mark, read_handoff
from .offspring import guard_offspring, hook_is_on, stop_binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .ranks import Launch


def start() -> None:
    handoff = read_handoff(os.environ)
    if handoff is None or handoff.maker == "export" or not hook_is_on():
        return
    launch = new_launch(handoff)
    if launch:
        handoff = take_ready_seat(handoff, launch) or plan_anew()
    elif handoff.owner != os.getpid() and stop_binding(handoff):
        leave_parents_cpu(handoff)
    if handoff:
        guard_offspring(handoff)


def new_launch(handoff: Handoff) -> "Launch | None":
    names = " ".join(os.environ)
    if "RANK" not in names and "LOCALID" not in names:
        return None
    from .ranks import find_launch

    launch = find_launch(os.environ)
    return None if launch is None or launch.is_placed_by(handoff) else launch


def take_ready_seat(handoff: Handoff, launch: "Launch") -> "Handoff | None":
    """Take the seat that the parent worked out, if the parent's plan still holds."""
    if not (
        launch.size in (None, len(handoff.seats))
        and launch.rank < len(handoff.seats)
        and handoff.gpus == gpus_mark(os.environ)
        and handoff.made_mask(sorted(os.sched_getaffinity(0)))
    ):
        return None
    seat = Seat(handoff.seats[launch.rank])
    try:
        os.sched_setaffinity(0, seat.training)  # no other thread exists yet
    except OSError:
        return None
    if seat.node not in (None, handoff.seat.node):
        from ..errors import warn
        from .memory import prefer_node

        if trouble := prefer_node(seat.node, may_replace=False):
            warn(trouble)
    own = {"-rank": launch.rank, "owner": os.getpid(), "seat": seat.text, "launch": launch.mark}
    taken = Handoff({**handoff.fields, **own, "seats": ""})
    os.environ[VARIABLE] = taken.encode()
    os.environ["KMP_AFFINITY"] = handoff.binding
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(handoff.threads)
    return taken


def plan_anew() -> "Handoff | None":
    from ..errors import warn
    from .execute import settle
    from .openmp import families_in_reach
    from .resolve import resolve

    setup = resolve({})
    if setup.plan.rank in (None, 0):
        for warning in setup.plan.warnings:
            warn(warning)
    settle(setup, os.environ, families_in_reach(os.environ, [sys.prefix, sys.base_prefix], []))
    return read_handoff(os.environ)


def leave_parents_cpu(handoff: Handoff) -> None:
    """A child of a bound thread starts on that thread's one CPU. Tell that from `taskset`."""
    cpus = handoff.seat.training
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 < len(cpus):
        from .affinity import pin_self
        from .openmp import binders

        if binders(os.getppid()):
            pin_self(cpus)

"""Carry out a search's wishes in this process, and tell it when its surroundings change."""

from __future__ import annotations

import os
import sys
import time

from ..cpulist import format_list, name_cpus
from ..errors import say
from ..job.environment import most_threads, seat_of
from ..job.setup import resolve
from ..libraries import pools
from ..policy.choices import OPENMP
from ..policy.handoff import APPLY, VARIABLE, read_handoff
from ..policy.places import Placement, Places
from ..steps.lockstep import Lockstep
from ..steps.search import Search
from ..system import procfs
from ..system.loads import Loads
from ..system.masks import move_threads
from ..text import counted, whole_number
from ..topology.detect import read_machine
from ..topology.root import LiveRoot
from . import sizing
from .state import STATE, set_variables

LOOK_SECONDS, PAUSE_PER_COST = 0.5, 500
DECIDING_POOLS = ("torch", "openmp")


def waits_for_other_ranks() -> bool:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return bool(group.get_world_size() > 1)
    return any(
        (whole_number(os.environ.get(n)) or 1) > 1 for n in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")
    )


class Tuner:
    def __init__(self, is_for_watch: bool) -> None:
        self.is_for_watch, self.is_stopped, self.pid = is_for_watch, True, os.getpid()
        self.told: Placement | None = None
        self.sizes: dict[str, int] = {}
        self.plan = handoff = read_handoff(os.environ)
        if not is_for_watch and not (handoff and handoff.adapts and not handoff.share):
            return
        self.machine = read_machine(LiveRoot())
        self.cpus = self.machine.allowed
        if handoff and handoff.base:
            self.most = handoff.share or handoff.most or handoff.threads
        else:
            setup = resolve({"malloc": "system", "cpu0": "use"}, APPLY)
            self.most = most_threads(setup)
            self.cpus = seat_of(setup, setup.plan.rank).training
        self.most, self.mask = min(self.most, len(self.cpus)), procfs.mask_of(0)
        if is_for_watch:  # it starts from whatever the job has set so far
            STATE.has_own_count = False
            self.pools = pools.known_pools()
        else:
            assert handoff
            self.pools = sizing.pools_of_the_plan(handoff)
        self.sizes = {sizing.key(pool): pool.read() for pool in self.pools}
        if obstacle := self.obstacle():
            self.tell(f"nothing to tune: {obstacle}")
            return
        deciding = [self.sizes[sizing.key(p)] for p in self.pools if p.name in DECIDING_POOLS]
        threads = deciding[-1] if deciding else max(self.sizes.values())
        self.placed = Placement(threads=max(1, threads), cpus=tuple(self.cpus))
        self.loads, self.look_at = Loads(self.cpus), time.monotonic() + LOOK_SECONDS
        self.others = self.queued = 0.0
        self.alarms, self.quiet_until, self.needs_herding = 0, 0.0, False
        self.search = (Lockstep if waits_for_other_ranks() else Search)(self.places, self.placed)
        self.is_stopped = False

    def places(self) -> Places:
        return Places(self.machine, self.cpus, self.most, self.loads.by_cpu)

    def obstacle(self) -> str | None:
        if STATE.team_would_hang or (STATE.team_would_hang is None and procfs.is_fork()):
            return "a larger team could hang in this forked process"
        is_led = self.plan and (self.plan.is_led or OPENMP in STATE.chosen)
        is_own = is_led or any(
            pool.name in DECIDING_POOLS and sizing.key(pool) in STATE.own_sizes
            for pool in pools.known_pools()
        )
        if STATE.has_own_count or (is_own and not self.is_for_watch):
            return "the job sets its own thread count"
        if not self.pools:
            return "no thread pool is loaded that can be resized"
        is_single = max(self.most, *self.sizes.values()) == 1
        return "there is room for only one thread" if is_single else None

    def after_step(self, seconds: float) -> None:
        if self.is_stopped:
            return
        search = self.search
        if self.placed == search.current or isinstance(search, Lockstep):  # see `pause`
            search.after_step(seconds)
        if self.needs_herding:  # Intel's runtime puts new workers on the mask that it first saw
            self.needs_herding = False
            move_threads(list(self.placed.cpus))
        if search.current != self.placed or STATE.has_own_count:
            self.move(search.current)
        if time.monotonic() > self.look_at:
            self.look_around()
        if search.is_settled and self.told is not search.best:
            self.tell_choice()

    def is_overruled(self) -> bool:
        """Notice what the job has set since our last move. Its own pools are then left alone."""
        changed = [pool for pool in self.pools if pool.read() != self.sizes[sizing.key(pool)]]
        self.pools = [pool for pool in self.pools if pool not in changed]
        handoff, was = read_handoff(os.environ), self.plan
        if (handoff and handoff.options) != (was and was.options):  # apply() has taken over
            self.is_stopped, STATE.tuned = True, 0
        elif STATE.has_own_count or any(pool.name in DECIDING_POOLS for pool in changed):
            self.pools = [pool for pool in self.pools if pool.name not in DECIDING_POOLS]
            self.tell("the job has set its own thread count, so tuning has stopped")
            self.stop()
        elif procfs.mask_of(0) != self.mask:
            self.tell("the job has chosen its own CPUs, so tuning has stopped")
            self.is_stopped, STATE.tuned = True, 0
        return self.is_stopped

    def move(self, placement: Placement) -> None:
        if not self.is_overruled():
            self.place(placement)

    def place(self, placement: Placement) -> None:
        if self.machine.can_pin and list(placement.cpus) != self.mask:
            if handoff := read_handoff(os.environ):  # children go back to the whole seat
                set_variables(
                    {VARIABLE: handoff.changed(tuned=format_list(placement.cpus)).encode()}
                )
            move_threads(list(placement.cpus))
            self.mask, self.needs_herding = procfs.mask_of(0), True
        sizing.set_sizes(self.pools, placement.threads, self.plan.threads if self.plan else 0)
        self.sizes = {sizing.key(pool): pool.read() for pool in self.pools}
        self.placed, STATE.tuned = placement, placement.threads

    def stop(self) -> None:
        """Go back to the start. In a forked child, the fork guard has seen to all that matters."""
        if not self.is_stopped and self.pid == os.getpid():
            self.place(self.search.first)
        self.is_stopped, STATE.tuned = True, 0

    def look_around(self) -> None:
        started, loads, search = time.thread_time(), self.loads, self.search
        loads.look(self.placed.cpus)
        now = time.monotonic()
        self.look_at = now + max(LOOK_SECONDS, PAUSE_PER_COST * (time.thread_time() - started))
        queued = loads.queued / self.placed.threads
        if not search.has_chosen or (not search.is_settled and search.current != search.best):
            self.others = max(self.others, loads.others)
            return
        has_room = self.others - loads.others > max(0.5, 0.2 * len(self.cpus))
        is_crowded = queued > self.queued + 0.2 and self.placed.threads > 1
        if now > self.quiet_until and (
            is_crowded or (has_room and self.placed.threads < self.most)
        ):
            # Alarms that follow each other closely mean that nothing helps: heed them ever less.
            self.alarms = self.alarms + 1 if now < self.quiet_until + 5 else 0
            self.quiet_until = now + min(60, 2**self.alarms) * (1 + self.pid % 7 / 14)
            self.others, self.queued, search.is_disturbed = loads.others, queued, True
        else:
            self.others, self.queued = max(self.others, loads.others), min(self.queued, queued)

    def pause(self) -> None:
        """Between passes, and if the loop ends first, the job runs on the best so far."""
        if self.is_stopped or self.pid != os.getpid():
            return
        self.move(self.search.best)
        if self.search.has_chosen:
            self.tell_choice()
        else:
            self.tell("too few steps so far to settle the thread count")

    def tell_choice(self) -> None:
        search, earlier, self.told = self.search, self.told, self.search.best
        if earlier == search.best:
            return
        best, first = search.best, search.first
        times = f"{search.gain:.2f} times" if search.gain > 1.02 else "about"
        gain = f"{times} as fast as the {first.threads} that it began with"
        is_alone = not (self.plan and self.plan.trainers > 1)
        flags = search.places.flags(best) if is_alone else f"--threads {best.threads}"
        self.tell(
            f"settled on {counted(best.threads, 'thread')} on {name_cpus(best.cpus)},"
            f" {'as nothing was faster' if best == first else gain}; {flags} fixes that"
        )

    def tell(self, text: str) -> None:
        rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
        say(f"{'watch' if self.is_for_watch else '--threads auto'}{rank}: {text}")

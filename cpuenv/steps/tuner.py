"""Carry out a search's wishes in this process, and tell it when its surroundings change."""

from __future__ import annotations

import os
import sys
import time

from ..cpulist import name_cpus
from ..errors import say_as
from ..job.environment import most_threads, slice_of
from ..job.setup import resolve
from ..libraries.pools import known_pools
from ..policy.counts import fair_share
from ..policy.handoff import APPLY, OPENMP
from ..policy.places import Placement, Places
from ..policy.process import Tuned, TuningStopped
from ..policy.request import Request, from_text
from ..system import procfs
from ..system.loads import Loads
from ..text import counted
from ..topology.cgroups import read_quota
from ..topology.detect import read_machine
from ..topology.root import LiveRoot
from .host import TunedHost
from .lockstep import Lockstep
from .ranks import waits_for_other_ranks
from .search import Search

LOOK_SECONDS, PAUSE_PER_COST = 0.5, 500
# The libraries whose counts decide how long a step takes.
DECIDING = ("torch", "openmp", "lightgbm", "xgboost")


class Tuner:
    def __init__(self, runtime: TunedHost, is_for_watch: bool) -> None:
        self.runtime, self.is_for_watch = runtime, is_for_watch
        self.is_stopped, self.pid = True, os.getpid()
        self.told: Placement | None = None
        self.plan = plan = runtime.plan
        if not is_for_watch and not (plan and plan.adapts and not plan.share):
            return
        self.machine = read_machine(LiveRoot())
        self.cpus = self.machine.allowed
        if plan and plan.base:
            self.most = plan.share or plan.most or plan.threads
        else:
            setup = resolve({"malloc": "system", "cpu0": "use"}, APPLY)
            self.most = min(most_threads(setup), plan.threads if plan else sys.maxsize)
            self.cpus = slice_of(setup, setup.plan.rank).training
        self.most, self.mask = min(self.most, len(self.cpus)), procfs.mask_of(0)
        if is_for_watch:  # it starts from whatever the job has set so far
            runtime.overrides.forget(known_pools())
        sizes = {pool.name: pool.read() for pool in runtime.free_pools()}
        if obstacle := self.obstacle(sizes):
            self.tell(f"nothing to tune: {obstacle}")
            return
        threads = sizes.get("torch") or sizes.get("openmp") or max(sizes.values())
        self.placed = Placement(threads=max(1, threads), cpus=tuple(self.cpus))
        self.loads, self.look_at = Loads(), time.monotonic() + LOOK_SECONDS
        self.loads.look()
        self.others_by_cpu: dict[int, float] = {}
        self.others = self.queued = 0.0
        self.alarms, self.quiet_until, self.has_just_moved = 0, 0.0, False
        self.search = (Lockstep if waits_for_other_ranks() else Search)(self.places, self.placed)
        self.is_stopped = False

    @property
    def is_trying(self) -> bool:
        return not self.is_stopped and self.placed != self.search.best

    def places(self) -> Places:
        return Places(self.machine, self.cpus, self.most, self.others_by_cpu)

    def obstacle(self, sizes: dict[str, int]) -> str | None:
        hangs, overrides = self.runtime.state.team_would_hang, self.runtime.overrides
        if hangs or (hangs is None and procfs.is_fork()):
            return "a larger team could hang in this forked process"
        if overrides.has(*DECIDING) or (OPENMP in overrides.settings() and not self.is_for_watch):
            return "the job sets its own thread count"
        if not sizes:
            return "no thread pool is loaded that can be resized"
        room = len(self.cpus) if self.machine.quota else self.most  # a quota may grow
        return "there is room for only one thread" if max(room, *sizes.values()) == 1 else None

    def after_step(self, seconds: float) -> None:
        if self.is_stopped:
            return
        search = self.search
        if self.placed == search.current or isinstance(search, Lockstep):  # see `pause`
            search.after_step(seconds)
        if self.has_just_moved:  # Intel's runtime puts new workers on the mask that it first saw
            self.has_just_moved = False
            self.runtime.handle(Tuned(cpus=self.placed.cpus))
        is_due = search.current != self.placed or self.runtime.overrides.has(*DECIDING)
        if is_due and not self.is_overruled():
            self.place(search.current)
        if time.monotonic() > self.look_at:
            self.look_around()
        if search.is_settled and self.told is not search.best:
            self.tell_choice()

    def is_overruled(self) -> bool:
        """Notice what the job has set since our last move. Its own pools are then left alone."""
        runtime, free = self.runtime, self.runtime.free_pools()
        if (runtime.plan and runtime.plan.options) != (self.plan and self.plan.options):
            self.give_up()  # apply() has taken over
        elif runtime.overrides.has(*DECIDING):
            for pool in (pool for pool in free if pool.name in DECIDING):
                runtime.overrides.choose(pool.key, pool.read())
            self.tell("the job has set its own thread count, so tuning has stopped")
            self.stop()
        elif procfs.mask_of(0) != self.mask:
            self.tell("the job has chosen its own CPUs, so tuning has stopped")
            self.give_up()
        return self.is_stopped

    def place(self, placement: Placement) -> None:
        is_moving = self.machine.can_pin and list(placement.cpus) != self.mask
        cpus = placement.cpus if is_moving else ()
        self.runtime.handle(Tuned(threads=placement.threads, cpus=cpus))
        self.placed, self.mask = placement, procfs.mask_of(0)
        self.has_just_moved |= is_moving

    def stop(self) -> None:
        """Go back to the start. In a forked child, the fork guard has seen to all that matters."""
        if not self.is_stopped and self.pid == os.getpid():
            self.place(self.search.first)
        self.give_up()

    def give_up(self) -> None:
        self.is_stopped = True
        self.runtime.handle(TuningStopped())

    def stop_at_best(self) -> None:
        if not self.is_stopped and self.pid == os.getpid() and not self.is_overruled():
            self.place(self.search.best)
        self.is_stopped = True

    def follow_quota(self) -> None:
        """A container's limit can be resized while it runs."""
        plan, quota = self.plan, read_quota(LiveRoot())
        if quota != self.machine.quota and not (plan and plan.share):
            self.machine = self.machine._replace(quota=quota)
            request = Request(**from_text(plan.options if plan else {}))
            share = fair_share(self.machine, request, (plan and plan.base) or self.cpus)
            self.most = max(1, min(len(self.cpus), share - request.loaders))
            self.search = type(self.search)(self.places, self.places().start)

    def look_around(self) -> None:
        started = time.thread_time()
        self.follow_quota()
        loads, search = self.loads, self.search
        loads.look()
        self.others_by_cpu = loads.others_by_cpu(self.cpus, self.placed.cpus)
        others = max(0, sum(self.others_by_cpu.values()))
        now = time.monotonic()
        self.look_at = now + max(LOOK_SECONDS, PAUSE_PER_COST * (time.thread_time() - started))
        queued = sum(loads.queued.values()) / self.placed.threads
        if not search.has_chosen or (not search.is_settled and search.current != search.best):
            self.others = max(self.others, others)
            return
        has_room = self.others - others > max(0.5, 0.2 * len(self.cpus))
        is_crowded = queued > self.queued + 0.2 and self.placed.threads > 1
        if now > self.quiet_until and (
            is_crowded or (has_room and self.placed.threads < self.most)
        ):
            # Alarms that follow each other closely mean that nothing helps: heed them ever less.
            self.alarms = self.alarms + 1 if now < self.quiet_until + 5 else 0
            self.quiet_until = now + min(60, 2**self.alarms) * (1 + self.pid % 7 / 14)
            self.others, self.queued, search.is_disturbed = others, queued, True
        else:
            self.others, self.queued = max(self.others, others), min(self.queued, queued)

    def pause(self) -> None:
        """Between passes, and if the loop ends first, the job runs on the best so far."""
        if self.is_stopped or self.pid != os.getpid():
            return
        if not self.is_overruled():
            self.place(self.search.best)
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
        say_as("watch" if self.is_for_watch else "--threads auto", text)

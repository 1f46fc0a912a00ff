"""The run-time's rules: a process's state and an event in, its new state and settings out. Pure.

Each event carries its own rule. A job may hold two copies of cpuenv, the start-up hook's and an
imported one, so nothing here goes by an event's class.
"""

from __future__ import annotations

from ..hints import TYPE_CHECKING, Any, Changes, Mapping
from ..record import Record
from . import kmp
from .handoff import VARIABLE, Handoff, Launch
from .state import LOADER, POOL, RANK, WORKER, ProcessState, Role
from .variables import Variables

# Which loaded pools a count reaches.
FREE = "free"  # those that the job has not sized itself
UNSHARED = "unshared"  # of those, the ones that a thread need not share with others
EVERY = "every"  # the job asks, which outranks its earlier choices
OPENMP_POOLS = "openmp"  # whoever sized them


class Settings(Record):
    """What to write. Whatever is left at its default stays as it is."""

    threads: int = 0
    reach: str = FREE
    cpus: tuple[int, ...] = ()
    variables: Changes = {}  # noqa: RUF012
    """To be written as they are."""
    follows: bool = False
    """Whether our counts are to follow `children`, around the variables that the job has set."""
    children: Handoff | None = None
    """The plan that children inherit, if that changes."""
    more_counts: Mapping[str, int] = {}  # noqa: RUF012
    """For libraries that ignore OMP_NUM_THREADS."""
    unbinds: bool = False
    """Whether our binding of threads to CPUs is to end."""


if TYPE_CHECKING:
    Decision = tuple[ProcessState, Settings]


class Context(Record):
    environ: Mapping[str, str]
    known: Variables


class Event(Record):
    def decide(self, state: ProcessState, context: Context) -> Decision:
        raise NotImplementedError


def share_settings(plan: Handoff, threads: int, variables: list[str]) -> Settings:
    """For a process or a thread that gets a part of the budget, which its children then divide."""
    children = plan.changed(threads=threads, share=threads, total="")
    counts = dict.fromkeys(variables, threads)
    return Settings(threads=threads, follows=True, children=children, more_counts=counts)


def take_share(state: ProcessState, threads: int, why: str, variables: list[str]) -> Decision:
    if state.plan is None or state.has_asked:
        return state, Settings()
    if threads == state.plan.threads:
        return state.changed(why=why), Settings()
    settings = share_settings(state.plan, threads, variables)
    return state.changed(plan=settings.children, why=why), settings


class Replanned(Event):
    """A new plan: for a rank, for another machine or mask, or from apply()."""

    plan: Handoff | None
    variables: Changes
    cpus: tuple[int, ...] = ()
    is_request: bool = False
    has_options: bool = False

    def decide(self, state: ProcessState, context: Context) -> Decision:
        state, threads = state.changed(plan=self.plan), self.plan.threads if self.plan else 0
        if self.is_request:
            state = state.changed(has_asked=self.has_options, why="the plan of apply()")
        reach = EVERY if self.is_request else FREE
        return state, Settings(
            threads=threads, reach=reach, cpus=self.cpus, variables=self.variables
        )


class GotShare(Event):
    """A worker's share for good. Pools that cannot grow later are capped at it too."""

    threads: int
    why: str

    def decide(self, state: ProcessState, context: Context) -> Decision:
        return take_share(state, self.threads, self.why, context.known.growing)


class TookTask(Event):
    """A pool's worker has a task. Its share reaches only the pools that can be resized again."""

    threads: int

    def decide(self, state: ProcessState, context: Context) -> Decision:
        return take_share(state, self.threads, "its task's share", context.known.resizable)


class ThreadTookTask(Event):
    """One of several threads has a task. The process keeps its budget."""

    threads: int

    def decide(self, state: ProcessState, context: Context) -> Decision:
        if state.plan is None:
            return state, Settings(threads=self.threads, reach=UNSHARED)
        return state, share_settings(state.plan, self.threads, [])._replace(reach=UNSHARED)


class ThreadsEnded(Event):
    """No threads divide the budget any longer."""

    budget: int

    def decide(self, state: ProcessState, context: Context) -> Decision:
        threads = state.tuned or self.budget
        return state, Settings(threads=threads, follows=bool(state.plan), children=state.plan)


class Tuned(Event):
    """The tuner has a count, or CPUs, or both. Children keep the plan's count."""

    threads: int = 0
    cpus: tuple[int, ...] = ()

    def decide(self, state: ProcessState, context: Context) -> Decision:
        plan = state.plan
        if plan and self.cpus:
            plan = plan.changed(tuned=",".join(map(str, self.cpus)))
        settings = Settings(threads=self.threads, cpus=self.cpus, follows=bool(plan), children=plan)
        return state.changed(plan=plan, tuned=self.threads or state.tuned), settings


class TuningStopped(Event):
    def decide(self, state: ProcessState, context: Context) -> Decision:
        return state.changed(tuned=0), Settings()


class Forked(Event):
    """This process is a new fork. `cpus` are its mask, if the fork has left it with another."""

    cpus: tuple[int, ...] = ()
    team_would_hang: bool = False
    was_binding: bool = False

    def decide(self, state: ProcessState, context: Context) -> Decision:
        hangs = self.team_would_hang
        state = state.changed(role=Role(), tuned=0, has_asked=False, team_would_hang=hangs)
        variables = {kmp.VARIABLE: kmp.OFF} if self.was_binding else {}
        threads = 1 if hangs else 0
        return state, Settings(
            threads=threads, reach=OPENMP_POOLS, cpus=self.cpus, variables=variables
        )


class TriedTeam(Event):
    """A trial has shown whether OpenMP would hang, in a fork that no guard saw."""

    would_hang: bool

    def decide(self, state: ProcessState, context: Context) -> Decision:
        return state.changed(team_would_hang=self.would_hang), Settings()


class MovedAfterOpenMP(Event):
    """Intel's or LLVM's runtime puts each new worker on the mask that it started with."""

    cpus: tuple[int, ...]
    is_request: bool

    def decide(self, state: ProcessState, context: Context) -> Decision:
        variables = {} if self.is_request else {kmp.VARIABLE: kmp.OFF}
        return state.changed(openmp_has_old_mask=True), Settings(
            cpus=self.cpus, variables=variables
        )


class SawMask(Event):
    """Libraries that load now would have counted a narrower mask that the job has set."""

    mask: list[int]
    is_openmps: bool = False
    """A runtime has bound the main thread to one CPU."""

    def decide(self, state: ProcessState, context: Context) -> Decision:
        plan, cpus = state.plan, len(self.mask)
        if plan is None or "threads" in plan.options or cpus == plan.shells_cpus:
            return state, Settings()
        if plan.threads <= cpus < plan.total:  # an export's, which its workers divide
            return state.changed(plan=plan.changed(total=cpus)), Settings()
        if cpus >= plan.threads or plan.made_mask(self.mask) or self.is_openmps:
            return state, Settings()
        why = "the CPUs that the job has narrowed it to"
        state, settings = take_share(state, cpus, why, context.known.growing)
        return state, settings._replace(unbinds=True)


class RankedUnderExport(Event):
    """The ranks are the exported trainers, so only more ranks than those lower the count."""

    launch: Launch

    def decide(self, state: ProcessState, context: Context) -> Decision:
        plan, size, mark = state.plan, self.launch.size, self.launch.mark
        if not (plan and size) or mark in plan.ranked.split(","):
            return state, Settings()
        part = max(1, plan.total // size)
        state = state.changed(plan=plan.changed(ranked=f"{plan.ranked},{mark}", total=part))
        threads = plan.threads if "threads" in plan.options else min(plan.threads, part)
        state, settings = take_share(state, threads, "a rank's part", context.known.growing)
        return state, settings._replace(follows=True, children=state.plan, unbinds=size > 1)


class WorkerInit(Event):
    """One thread a pool, on the plan's CPUs for data loading if it has any."""

    def decide(self, state: ProcessState, context: Context) -> Decision:
        known, plan = context.known, state.plan
        present = filter(context.environ.get, known.counts)
        variables = dict.fromkeys([*known.always, *known.by_mask, *known.by_host, *present], "1")
        variables[kmp.VARIABLE] = kmp.OFF
        if plan:
            plan = plan.changed(threads=1, share=1, total="", own="", earlier="")
            variables[VARIABLE] = plan.encode()
        cpus = tuple(plan.slice.loading) if plan else ()
        state = state.changed(plan=plan, has_asked=True, why="a loader's one thread")
        return state, Settings(threads=1, reach=EVERY, cpus=cpus, variables=variables)


class ChildRole(Event, Role):
    """Taking a role is an event. It travels to the child as the plain data of `_asdict`."""

    kind: str = ""

    def decide(self, state: ProcessState, context: Context) -> Decision:
        if (plan := state.plan) is None:
            return state, Settings()
        state, settings = self.begin(state.changed(role=self), plan, context)
        # The hook cannot tell an export's workers from its trainers, and so has left them bound.
        return state, settings._replace(unbinds=settings.unbinds or not plan.base)

    def begin(self, state: ProcessState, plan: Handoff, context: Context) -> Decision:
        raise NotImplementedError


class Worker(ChildRole):
    kind: str = WORKER
    threads: int

    def begin(self, state: ProcessState, plan: Handoff, context: Context) -> Decision:
        return take_share(state, self.threads, f"a {self.kind}'s share", context.known.growing)


class Loader(Worker):
    """A DataLoader's worker."""

    kind: str = LOADER

    def begin(self, state: ProcessState, plan: Handoff, context: Context) -> Decision:
        if plan.slice.loading:
            return WorkerInit().decide(state, context)
        return super().begin(state, plan, context)


class PoolWorker(ChildRole):
    """Its tasks bring their shares. Until then, only pools that cannot be resized get a count."""

    kind: str = POOL
    threads: int
    budget: int
    """The pool's, which a task that brings no share gets."""

    def begin(self, state: ProcessState, plan: Handoff, context: Context) -> Decision:
        plan, counts = (
            plan.changed(total=plan.threads),
            dict.fromkeys(context.known.fixed, self.threads),
        )
        return state.changed(plan=plan), Settings(follows=True, children=plan, more_counts=counts)


class Rank(ChildRole):
    """Outside an export it needs a plan of its own, which comes as `Replanned`."""

    kind: str = RANK
    rank: int
    ranks: int
    is_elastic: bool = False

    @property
    def launch(self) -> Launch:
        return Launch("LOCAL_RANK", self.rank, self.ranks, self.is_elastic)

    def begin(self, state: ProcessState, plan: Handoff, context: Context) -> Decision:
        if plan.base:
            return state, Settings()
        return RankedUnderExport(launch=self.launch).decide(state, context)


def role_from(data: Mapping[str, Any]) -> ChildRole:
    kinds: dict[str, Any] = {each.kind: each for each in (Worker, Loader, PoolWorker, Rank)}
    role: ChildRole = kinds[data["kind"]](**data)
    return role

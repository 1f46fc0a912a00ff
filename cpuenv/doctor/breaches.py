"""Give each process of a job its role, and find what breaks the plan. Pure."""

import dataclasses
import itertools
from dataclasses import dataclass

from ..cpulist import name_cpus
from ..policy.handoff import VARIABLE, Handoff, read_handoff
from ..policy.state import LOADER
from ..runtime.status import mask_problems
from .samples import Inside
from .tracking import Tracked

CHILD = "child"  # it has pools, but no role that cpuenv knows
RANK, TRAINER, LAUNCHER, WORKER, OTHER = "rank", "trainer", "launcher", "worker", "other"


@dataclass
class Member:
    seen: Inside
    role: str = OTHER
    head: "Member | None" = None
    """The rank or trainer that it works for."""

    @property
    def plan(self) -> Handoff | None:
        return read_handoff({VARIABLE: self.seen.plan})

    @property
    def label(self) -> str:
        rank = self.seen.rank
        whose = "" if rank is None else f" {rank}" if self.role == RANK else f" of rank {rank}"
        return f"{self.role}{whose} (pid {self.seen.pid})"

    def by_rank(self) -> int:
        return -1 if self.seen.rank is None else self.seen.rank


def ancestors(pid: int, parents: dict[int, int]) -> list[int]:
    line: list[int] = []
    while (pid := parents.get(pid, 0)) and pid not in line:
        line.append(pid)
    return line


def assign_roles(tracked: Tracked) -> list[Member]:
    """Return the processes in the order of their start."""
    everyone = sorted([*tracked.reported.values(), *tracked.silent.values()], key=lambda p: p.since)
    parents = {**tracked.parents, **{each.pid: each.parent for each in everyone}}
    members = {each.pid: Member(each) for each in everyone}
    others = tracked.silent.keys() - tracked.unreached
    pythons = {pid: members[pid] for pid in members if pid not in others}
    lines = {pid: ancestors(pid, parents) for pid in members}
    for pid, member in sorted(members.items(), key=lambda pair: len(lines[pair[0]])):
        above = next((pythons[each] for each in lines[pid] if each in pythons), None)
        head, seen = above and (above.head or above), member.seen
        has_own_plan = member.plan is not None and member.plan.owner == pid and not seen.kind
        is_new_rank = seen.rank is not None and (
            head is None
            or seen.rank != head.seen.rank
            or (has_own_plan and not same_slice(member, head))
        )
        if pid not in pythons:
            member.head = head
        elif is_new_rank:
            member.role = RANK
            if head and (head.role == TRAINER or sits_inside(member, head)):
                head.role = LAUNCHER
        elif head is None:
            member.role = TRAINER
        else:
            member.head = head
            unknown = CHILD if seen.pools else OTHER
            member.role = LOADER if seen.kind == LOADER else WORKER if seen.kind else unknown
        member.seen = dataclasses.replace(seen, problems=own_problems(member, tracked))
    return list(members.values())


def same_slice(one: Member, other: Member) -> bool:
    return bool(one.plan and other.plan and one.plan.slice.text == other.plan.slice.text)


def sits_inside(rank: Member, outer: Member) -> bool:
    """As torchrun's ranks do in a task of srun. Lightning's sit beside their parent."""
    return bool(rank.plan and outer.plan and set(rank.plan.slice.cpus) < set(outer.plan.slice.cpus))


def own_problems(member: Member, tracked: Tracked) -> list[str]:
    seen, plan = member.seen, member.plan
    if seen.pid in tracked.unreached:
        return ["was not reached by the start-up hook: is it `python -S`, `-I` or before 3.8?"]
    return list(dict.fromkeys(seen.problems + mask_problems(plan, seen.cpus)))


def breaches(members: list[Member], cpus: int) -> list[str]:
    """`cpus`: how many the job has. With fewer than its ranks, the plan is that they share."""
    members = sorted(members, key=Member.by_rank)
    found = [f"{each.label}: {problem}" for each in members for problem in each.seen.problems]

    def has_cpus_of_its_own(member: Member) -> bool:
        plan = member.plan
        return not plan or (plan.trainers <= cpus and plan.options.get("sharers", "1") == "1")

    ranks = [each for each in members if each.role == RANK and has_cpus_of_its_own(each)]
    for one, other in itertools.combinations(ranks, 2):
        are_at_once = one.seen.since <= other.seen.at and other.seen.since <= one.seen.at
        if are_at_once and (both := set(one.seen.cpus).intersection(other.seen.cpus)):
            found.append(f"{one.label} and {other.label} overlap on {name_cpus(both)}")
    return found

"""What a process plans for, given what was asked, its launcher's rank and an inherited plan."""

from __future__ import annotations

from ..cpulist import name_cpus
from ..hints import Any, Mapping
from ..record import Record
from ..text import counted
from ..topology.machine import Machine
from .handoff import EXPORT, Grant, Handoff, Launch, option_fields
from .notes import SURPRISE, WARNING, Notes
from .request import OPTIONS, from_text

PLACEMENT = ("trainers", "rank", "cpus", "sharers")


class Basis(Record):
    """What a process's plan is based on."""

    options: dict[str, Any]
    """The Request's fields that are not defaults."""
    cpus: list[int]
    """The CPUs to plan from."""
    continues: bool = False
    """Whether this is the inherited plan again, rather than a new one inside it."""


def inherit(
    machine: Machine,
    asked: Mapping[str, Any],
    launch: Launch | None,
    inherited: Handoff | None,
    notes: Notes,
    *,
    is_retry: bool = False,
    offered: int = 0,
    grant: Grant | None = None,
    place: str = "",
) -> Basis:
    """`is_retry`: this process applied `inherited` itself. `offered`: its launcher's CPUs."""
    options, mask = dict(asked), machine.allowed
    if inherited and inherited.is_foreign(place, mask):
        inherited = portable(inherited)
    if launch and inherited and launch.is_placed_by(inherited):
        launch = None
    if launch and launch.size == 1 and options.get("trainers", 1) > 1:
        launch = None  # one task that holds all the trainers, as in `srun cpuenv run --trainers 4`
    if launch and launch.size:
        options.setdefault("trainers", launch.size)
    basis = Basis(options=options, cpus=mask)
    if inherited:
        basis = from_earlier_plan(inherited, machine, options, launch, is_retry)
    if launch and "rank" not in asked:
        adopt_rank(launch, basis.options, notes)
    is_launchers = basis.cpus == mask and not (inherited and inherited.made_mask(mask))
    if launch and "rank" in basis.options and is_launchers and offered > len(mask):
        keep_launchers_mask(launch, mask, offered, basis.options, notes)
    if grant and grant.workflow:
        obey_workflow(grant, basis, notes)
    elif grant and not basis.continues:
        obey_grant(grant, machine, basis, inherited, notes)
    if inherited and inherited.share and basis.continues and not launch and "threads" not in asked:
        basis.options["share"] = inherited.share
    return basis


def portable(inherited: Handoff) -> Handoff:
    """Keep only what the user asked for that holds on any machine, as an export would."""
    options = {
        n: v for n, v in inherited.options.items() if n in OPTIONS and n not in ("rank", "cpus")
    }
    return Handoff({**option_fields(options), "maker": EXPORT})


def obey_grant(
    grant: Grant, machine: Machine, basis: Basis, inherited: Handoff | None, notes: Notes
) -> None:
    """A grant counts only where the scheduler has not narrowed the mask to it."""
    mask = set(inherited.base if inherited and inherited.base else basis.cpus)
    cores = sum(not mask.isdisjoint(core) for core in machine.cores)
    # A mask that lacks only a few CPUs is the site's, which keeps those for the system.
    is_narrowed = len(mask) < len(machine.online) and (
        cores <= grant.cpus or 4 * len(mask) <= 3 * len(machine.online)
    )
    basis.options.pop("grant", None)
    if grant.is_by_rank and grant.cpus >= len(mask):  # or each rank would lose a thread
        basis.options.setdefault("cpu0", "use")
    if not is_narrowed and grant.cpus < len(mask):
        basis.options["grant"] = grant.cpus
        notes.add(
            f"the scheduler granted {counted(grant.cpus, 'CPU')} ({grant.variable}), but does not"
            " confine the job to them (--threads overrides that)",
            SURPRISE,
        )


def obey_workflow(grant: Grant, basis: Basis, notes: Notes) -> None:
    """Its other tasks run on the same CPUs, and it counts on all of them, CPU0 too."""
    basis.options["grant"] = grant.cpus
    basis.options.setdefault("cpu0", "use")
    notes.add(
        f"{grant.workflow} granted this task {counted(grant.cpus, 'CPU')} ({grant.variable};"
        " --threads overrides that)",
        SURPRISE,
    )


def from_earlier_plan(
    inherited: Handoff,
    machine: Machine,
    asked: dict[str, Any],
    launch: Launch | None,
    is_retry: bool,
) -> Basis:
    earlier, mask = from_text(inherited.options), machine.allowed
    same_size = asked.get("trainers", inherited.trainers) == inherited.trainers
    if not same_size:
        earlier.pop("rank", None)
        if not launch and not inherited.adapts:  # a count chosen for another number of trainers
            earlier.pop("threads", None)
    if inherited.maker == EXPORT:
        if not set(earlier.get("cpus", ())).issubset(mask):
            del earlier["cpus"]
        return Basis(options={**earlier, **asked}, cpus=mask)

    is_ours = inherited.made_mask(mask)
    holds_a_part = inherited.rank is not None and inherited.trainers > 1
    is_inner_launch = holds_a_part and launch is not None and launch.size is not None
    if is_ours and (is_retry or (same_size and not is_inner_launch)):
        return Basis(options={**earlier, **asked}, cpus=inherited.base, continues=True)

    # A new plan, inside the CPUs that this process holds.
    if not holds_a_part and same_size:
        asked = {"trainers": inherited.trainers, **asked}
    elif holds_a_part and same_size and not is_inner_launch:
        asked = {name: value for name, value in asked.items() if name not in ("trainers", "rank")}
    if holds_a_part and (machine.quota or "grant" in earlier or earlier.get("sharers", 1) > 1):
        earlier["ceiling"] = inherited.threads
    return Basis(
        options={**without_placement(earlier), **asked},
        cpus=inherited.slice.cpus if is_ours else mask,
    )


def without_placement(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PLACEMENT}


def adopt_rank(launch: Launch, options: dict[str, Any], notes: Notes) -> None:
    """Take the launcher's rank. One that does not fit is no reason to stop the job."""
    options["rank"], trainers = launch.rank, options.get("trainers", 1)
    if launch.rank >= trainers:
        del options["rank"]
        notes.add(
            f"{launch.variable}={launch.rank} is ignored: it is out of range for"
            f" {counted(trainers, 'trainer')} (--trainers gives the number)",
            WARNING,
        )


def keep_launchers_mask(
    launch: Launch, mask: list[int], offered: int, options: dict[str, Any], notes: Notes
) -> None:
    if (trainers := options.get("trainers", 1)) > 1:
        options["sharers"] = -(-(launch.size or trainers) * len(mask) // offered)
        notes.add(f"the launcher bound this rank to {name_cpus(mask)}; that mask is kept", SURPRISE)
        if "cpus" in options:  # the list is for all ranks, and this one has a part of it
            options["cpus"] = sorted(set(mask).intersection(options["cpus"])) or mask

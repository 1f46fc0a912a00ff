"""Decide what to plan for: from flags, variables, the launcher and an inherited plan, in turn."""

from __future__ import annotations

import os

from ..cpulist import format_list, name_cpus
from ..errors import BadUsage
from ..policy.allocator import Software
from ..policy.plan import Plan
from ..policy.planner import make_plan
from ..policy.request import OPTIONS, Request, gather_options, parse_option
from ..record import Record
from ..text import counted, whole_number
from ..topology.detect import read_machine
from ..topology.machine import Machine
from ..topology.root import open_root
from .handoff import Handoff, read_handoff
from .program import Program
from .ranks import Launch, find_launch
from .software import running_software, software_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

PLACEMENT = ("trainers", "rank", "cpus", "sharers")


class Setup(Record):
    """A plan, and all that it was made from."""

    machine: Machine
    options: dict[str, Any]
    """The Request's fields that are not defaults. Children inherit these."""
    software: Software
    plan: Plan
    launch: str = ""
    inherited: Handoff | None = None
    continues: bool = False
    """Whether this is the inherited plan again, rather than a new one inside it."""
    claimer: int = 0
    """The pid that has claimed these CPUs, if any."""

    @property
    def request(self) -> Request:
        return Request(**self.options)

    def within(self, cpus: list[int], options: dict[str, Any]) -> Setup:
        """Plan anew, on `cpus` alone."""
        machine = self.machine._replace(allowed=cpus)
        plan = make_plan(machine, Request(**options), os.environ, self.software)
        return self._replace(machine=machine, options=options, plan=plan, continues=False)


def resolve(given: Mapping[str, object], **how: Any) -> Setup:
    return plan_for(gather_options(given, os.environ), **how)


def plan_for(
    asked: Mapping[str, Any],
    *,
    use_launcher: bool = True,
    maker: str = "run",
    sysroot: str | os.PathLike[str] | None = None,
    mask: list[int] | None = None,
    program: Program | None = None,
) -> Setup:
    """Plan for this process. `mask` stands in for its own, where a runtime has narrowed that.

    `program` is what the process will become, if it does not go on as it is.
    """
    environ = os.environ
    options = dict(asked)
    machine = read_machine(open_root(sysroot))
    if mask:
        machine = machine._replace(allowed=mask)
    inherited = read_handoff(environ) if sysroot is None else None
    launch = find_launch(environ)
    mark = launch.mark if launch else ""
    if not use_launcher or (launch and inherited and launch.is_placed_by(inherited)):
        launch = None
    if launch and launch.size == 1 and options.get("trainers", 1) > 1:
        launch = None  # one task that holds all the trainers, as in `srun cpuenv run --trainers 4`

    own_mask, continues = machine.allowed, False
    if launch and launch.size:
        options.setdefault("trainers", launch.size)
    if inherited:
        is_retry = maker == "apply" == inherited.maker and inherited.owner == os.getpid()
        machine, options, continues = inherit(inherited, machine, options, launch, is_retry)
    warnings = []
    if launch and "rank" not in asked:
        warnings = adopt_rank(launch, options)
    if launch and "rank" in options and sysroot is None and machine.allowed == own_mask:
        keep_launchers_binding(launch, own_mask, options, inherited)

    request = Request(**({"malloc": "system", **options} if maker == "export" else options))
    if sysroot is not None or request.malloc == "system":
        software = Software()
    else:
        software = software_for(program, request.malloc) if program else running_software()
    plan = make_plan(machine, request, environ, software, pins=maker != "export")
    if "sharers" in options:
        kept = f"the launcher bound this rank to {name_cpus(own_mask)}, so that mask is kept"
        plan = plan._replace(notes=[kept, *plan.notes])
    plan = plan._replace(notes=plan.notes + warnings, warnings=plan.warnings + warnings)
    return Setup(
        machine=machine,
        options=options,
        software=software,
        plan=plan,
        launch=mark,
        inherited=inherited,
        continues=continues,
        claimer=inherited.claimer if inherited else 0,
    )


def adopt_rank(launch: Launch, options: dict[str, Any]) -> list[str]:
    """Take the launcher's rank. One that does not fit is no reason to stop the job."""
    trainers = options.get("trainers", 1)
    if launch.rank < trainers:
        options["rank"] = launch.rank
        return []
    options.pop("rank", None)
    return [
        f"{launch.variable}={launch.rank} is ignored: it is out of range for"
        f" {counted(trainers, 'trainer')} (--trainers gives the number)"
    ]


def keep_launchers_binding(
    launch: Launch, mask: list[int], options: dict[str, Any], inherited: Handoff | None
) -> None:
    trainers = options.get("trainers", 1)
    if trainers == 1 or (inherited and inherited.made_mask(mask)):
        return
    from .bound import ranks_sharing

    if sharers := ranks_sharing(mask, launch, launch.size or trainers, os.environ):
        options["sharers"] = sharers
        if "cpus" in options:  # the list is for all ranks, and this one has a part of it
            options["cpus"] = sorted(set(mask).intersection(options["cpus"])) or mask


def inherit(
    inherited: Handoff,
    machine: Machine,
    asked: dict[str, Any],
    launch: Launch | None,
    is_retry: bool,
) -> tuple[Machine, dict[str, Any], bool]:
    """Fill in what was not asked for, and choose the CPUs to plan from."""
    earlier = decode_options(inherited.options)
    same_size = asked.get("trainers", inherited.trainers) == inherited.trainers
    holds_a_part = inherited.rank is not None and inherited.trainers > 1
    if not same_size:
        earlier.pop("rank", None)
        if not launch:  # a count chosen for another number of trainers
            earlier.pop("threads", None)
    if inherited.maker == "export":
        if not set(earlier.get("cpus", ())).issubset(machine.allowed):
            del earlier["cpus"]
        return machine, {**earlier, **asked}, False

    is_ours = inherited.made_mask(machine.allowed)
    is_inner_launch = holds_a_part and launch is not None and launch.size is not None
    if is_ours and (is_retry or (same_size and not is_inner_launch)):
        return machine._replace(allowed=inherited.base), {**earlier, **asked}, True

    # A new plan, inside the CPUs that this process holds.
    if is_ours:
        machine = machine._replace(allowed=inherited.seat.cpus)
    if not holds_a_part and same_size:
        asked = {"trainers": inherited.trainers, **asked}
    elif holds_a_part and same_size and not is_inner_launch:
        asked = {name: value for name, value in asked.items() if name not in ("trainers", "rank")}
    if holds_a_part and (machine.quota or earlier.get("sharers", 1) > 1):
        earlier["ceiling"] = inherited.threads
    kept = {name: value for name, value in earlier.items() if name not in PLACEMENT}
    return machine, {**kept, **asked}, False


def encode_options(options: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"-{name}": format_list(value) if name == "cpus" else str(value)
        for name, value in options.items()
    }


def decode_options(encoded: Mapping[str, str]) -> dict[str, Any]:
    options = {}
    for name, text in encoded.items():
        if name in OPTIONS:
            try:
                options[name] = parse_option(name, text, name)
            except BadUsage:
                continue
        elif name in Request._fields and (number := whole_number(text)):
            options[name] = number
    return options

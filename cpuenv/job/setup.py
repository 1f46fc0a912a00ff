"""Gather all that a plan depends on, and make the plan."""

from __future__ import annotations

import os

from ..errors import BadUsage
from ..hints import Any, Maker, Mapping
from ..libraries.catalog import VARIABLES
from ..policy.allocator import Software
from ..policy.handoff import (
    APPLY,
    EXPORT,
    JOB_IDS,
    OPENMP,
    RUN,
    Handoff,
    Launch,
    gpus_mark,
    place_mark,
    read_handoff,
)
from ..policy.inheritance import inherit, without_placement
from ..policy.limits import limit_warnings
from ..policy.notes import WARNING, Notes
from ..policy.plan import Plan
from ..policy.planner import make_plan
from ..policy.request import Request, gather_options
from ..record import Record
from ..topology.detect import open_root, read_machine
from ..topology.machine import Machine
from .limits import read_limits
from .program import Program
from .ranks import find_launch
from .software import running_software, software_for


class Setup(Record):
    """A plan, and all that it was made from."""

    machine: Machine
    options: dict[str, Any]
    """The Request's fields that are not defaults. Children inherit these."""
    software: Software
    plan: Plan
    notes: Notes = Notes()
    maker: Maker = RUN
    place: str = ""
    launch: str = ""
    outer_gpus: str = ""
    """The mark of the GPUs that all the ranks were given, if that is known."""
    inherited: Handoff | None = None
    continues: bool = False
    claimer: int = 0
    """The pid that has claimed these CPUs, if any."""
    job: int = 0
    """The pid that planned, which under --spawn is not the trainer's."""
    is_quiet: bool = False

    @property
    def request(self) -> Request:
        return Request(**self.options)

    def within(self, cpus: list[int], options: dict[str, Any]) -> Setup:
        """Plan anew, on `cpus` alone."""
        machine, notes = self.machine._replace(allowed=cpus), Notes()
        plan = make_plan(machine, Request(**options), os.environ, VARIABLES, self.software, notes)
        return self._replace(
            machine=machine,
            options=options,
            plan=plan,
            notes=notes,
            continues=False,
            outer_gpus=gpus_mark(os.environ),
        )


def resolve(
    given: Mapping[str, object],
    maker: Maker = RUN,
    *,
    use_launcher: bool = True,
    sysroot: str | os.PathLike[str] | None = None,
    mask: list[int] | None = None,
    program: Program | None = None,
    ignore: tuple[str, ...] = (),
    late: Launch | None = None,
    claims: bool = False,
) -> Setup:
    """Plan for this process. `mask` stands in for its own, where a runtime has narrowed that.

    `program` is what the process will become, if it does not go on as it is. `late` is a
    rank that it was given after it had started, which its variables may not show. If it
    `claims`, other jobs take the other slices.
    """
    environ, notes = os.environ, Notes()
    asked = {name: v for name, v in gather_options(given, environ).items() if name not in ignore}
    root = open_root(sysroot)
    machine = read_machine(root)
    machine = machine._replace(allowed=mask or machine.allowed)
    inherited = read_handoff(environ) if sysroot is None else None
    launch, offered = find_launch(environ), 0
    if launch and sysroot is None and not late:
        from .launcher import launchers_cpus

        offered = launchers_cpus(launch, environ)
    is_retry = bool(
        inherited and maker == APPLY == inherited.maker and inherited.owner == os.getpid()
    )
    obeyed, place, grant = late or (launch if use_launcher else None), place_mark(environ), None
    marks = [launch.mark] if launch else []
    if inherited and not inherited.is_foreign(place, machine.allowed):
        marks = (
            inherited.launch.split(",") if not launch or launch.is_placed_by(inherited) else marks
        )
    marks += [late.mark] if late else []
    if any(name in environ for name in (*JOB_IDS, OPENMP)):
        from .grants import find_grant

        cpus = max(offered, len(machine.allowed), len(inherited.base) if inherited else 0)
        grant = find_grant(environ, launch, read_handoff(environ), cpus, notes)
    if obeyed and obeyed.likely_size and "trainers" not in asked:
        asked["trainers"] = obeyed.likely_size
        notes.add(
            f"the launcher's tasks are uneven over its nodes, so {obeyed.likely_size} are assumed"
            " here (--trainers gives the number)",
            WARNING,
        )
    facts: dict[str, Any] = {"is_retry": is_retry, "offered": offered, "grant": grant}
    if late and inherited and inherited.share:
        asked["ceiling"] = inherited.share
    basis = inherit(machine, asked, obeyed, inherited, notes, place=place, **facts)
    machine, options = machine._replace(allowed=basis.cpus), basis.options

    request = Request(**({"malloc": "system", **options} if maker == EXPORT else options))
    if sysroot is not None or request.malloc == "system":
        software = Software()
    else:
        software = software_for(program, request.malloc) if program else running_software()
    outer = gpus_mark(environ)
    if machine.gpus and (claims or "rank" in options) and not late:
        from .launcher import gpus_of_all_ranks

        outer = "" if claims else gpus_of_all_ranks(obeyed, inherited, basis.continues, environ)
    how: dict[str, Any] = {"pins": maker != EXPORT, "outer_gpus": outer}
    plan = make_plan(machine, request, environ, VARIABLES, software, notes, **how)
    if not (inherited and inherited.base):  # or an ancestor has said this
        for warning in limit_warnings(read_limits(root), plan.trainers, plan.threads):
            notes.add(warning, WARNING)
    return Setup(
        outer_gpus=outer,
        machine=machine,
        options=options,
        software=software,
        plan=plan._replace(notes=notes.texts(), warnings=notes.of(WARNING)),
        notes=notes,
        maker=maker,
        job=os.getpid(),
        place=place,
        launch=",".join(filter(None, marks)),
        inherited=inherited,
        continues=basis.continues,
        claimer=inherited.claimer if inherited and inherited.place == place else 0,
    )


def resolve_group(
    given: Mapping[str, object], flag: str, program: Program | None, **how: Any
) -> Setup:
    """Plan for --spawn or --claim. As a rank of some outer launcher, divide that rank's slice."""
    options = gather_options(given, os.environ)
    if "rank" in options:
        raise BadUsage(f"{flag} and --rank do not go together: {flag} chooses the slices")
    if os.name != "posix":
        raise BadUsage(f"{flag} is not available on this system")
    # Claims keep ranks apart by themselves.
    outer_launch = flag == "--spawn" and find_launch(os.environ) is not None
    if outer_launch or read_handoff(os.environ):
        inner_only = "trainers", "threads", "loaders"
        held = resolve(
            options, use_launcher=outer_launch, program=program, ignore=inner_only, **how
        )
        if held.plan.rank is not None and held.plan.trainers > 1:
            inner = without_placement(held.options)
            inner.update({name: value for name, value in options.items() if name != "cpus"})
            if held.machine.quota or "grant" in held.options:
                inner["ceiling"] = held.plan.threads
            return held.within(held.plan.slices[held.plan.rank], inner)
    return resolve(options, use_launcher=False, program=program, claims=flag != "--spawn", **how)


def with_memory_note(setup: Setup) -> Setup:
    """Add what only a system call can tell, and only `show` needs."""
    if len(setup.machine.node_ids) > 1 and setup.machine.can_pin:
        from ..system.memory import obstacle

        if why := obstacle():
            setup.notes.add(f"no node's memory is preferred: set_mempolicy is denied ({why})")
    return setup._replace(plan=setup.plan._replace(notes=setup.notes.texts()))

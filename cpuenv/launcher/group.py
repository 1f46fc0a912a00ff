"""Plan for trainers that cpuenv itself hands out, by --spawn or --claim."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..errors import BadUsage
from ..policy.request import gather_options
from .handoff import read_handoff
from .program import Program
from .ranks import find_launch
from .resolve import PLACEMENT, Setup, plan_for


def resolve_group(given: Mapping[str, object], flag: str, program: Program) -> Setup:
    """Divide what this process holds. As a rank of some outer launcher, that is its slice."""
    options = gather_options(given, os.environ)
    if "rank" in options:
        raise BadUsage(f"{flag} and --rank do not go together: {flag} chooses the slices")
    if os.name != "posix":
        raise BadUsage(f"{flag} is not available on this system")
    # Claims keep ranks apart by themselves.
    outer_launch = flag == "--spawn" and find_launch(os.environ) is not None
    if outer_launch or read_handoff(os.environ):
        shared = {
            name: options[name] for name in options if name in ("cpus", "cores", "cpu0", "malloc")
        }
        held = plan_for(shared, use_launcher=outer_launch, program=program)
        if held.plan.rank is not None and held.plan.trainers > 1:
            inner = {name: value for name, value in held.options.items() if name not in PLACEMENT}
            inner |= {name: value for name, value in options.items() if name != "cpus"}
            if held.machine.quota:
                inner["ceiling"] = held.plan.threads
            return held.within(held.plan.slices[held.plan.rank], inner)
    return plan_for(options, use_launcher=False, program=program)

"""After `cpuenv export`: fit the exported count to this process. Nothing is pinned."""

from __future__ import annotations

import os

from ..hints import Runtime
from ..policy import kmp
from ..policy.allotment import WORKER
from ..policy.handoff import Launch


def take_ranks_part(runtime: Runtime, launch: Launch) -> None:
    """The ranks are the exported trainers, so only more ranks than those lower the count."""
    plan = runtime.plan
    if plan and launch.size and launch.mark not in plan.ranked.split(","):
        part = max(1, plan.total // launch.size)
        runtime.plan = plan.changed(ranked=f"{plan.ranked},{launch.mark}", total=part)
        if launch.size > 1:
            kmp.stop_ours(os.environ, plan.binding)
        if "threads" not in plan.options:
            runtime.take_share(min(plan.threads, part), WORKER)
        runtime.overrides.write(runtime.overrides.changes_for(os.environ, runtime.plan))

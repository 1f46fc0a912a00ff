"""What idle threads do. Spinning is quickest on a CPU of one's own, and ruinous on a shared one."""

from __future__ import annotations

from ..hints import Mapping
from .notes import SURPRISE, Notes

SET_BY_US = "_CPUENV_WAIT"
POLICIES = {
    "sleep": {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"},
    "spin": {"OMP_WAIT_POLICY": "ACTIVE", "KMP_BLOCKTIME": "infinite"},
    # OpenBLAS spins for 2 to this power of clock ticks, by default about 0.1 s. Meanwhile OpenMP
    # or another copy of it waits for the CPUs. docs/performance.md has the measurements.
    "brief": {"OPENBLAS_THREAD_TIMEOUT": "22"},
}
VARIABLES = (*POLICIES["sleep"], "GOMP_SPINCOUNT")


def wait_variables(
    wish: str, crowding: str | None, environ: Mapping[str, str], notes: Notes
) -> tuple[dict[str, str], list[str]]:
    """Return the variables to set, and those to remove. `crowding` says why CPUs are scarce."""
    earlier = POLICIES.get(environ.get(SET_BY_US, ""), {})
    ours = [name for name in earlier if environ.get(name) == earlier[name]]
    users = [name for name in VARIABLES if name in environ and name not in ours]
    if wish == "auto" and (users or not crowding):
        if crowding:
            notes.add(f"idle threads wait as your {users[0]} says", SURPRISE)
        if "OPENBLAS_THREAD_TIMEOUT" in users:
            return {}, [*ours, SET_BY_US] if earlier else []
        notes.add("OpenBLAS's idle threads spin only briefly, to leave the CPUs to other pools")
        env = {**POLICIES["brief"], SET_BY_US: "brief"}
        return env, [name for name in ours if name not in env]
    policy = "sleep" if wish == "auto" else wish
    why = f": {crowding} (--wait spin turns that off)" if wish == "auto" else ", as asked"
    notes.add(f"idle threads {policy}{why}", SURPRISE * (wish == "auto"))
    env = {**POLICIES[policy], SET_BY_US: policy}
    return env, [name for name in ours + users if name not in env]


def is_left_to_us(environ: Mapping[str, str]) -> bool:
    """Whether neither --wait nor the user has said how OpenMP's threads wait."""
    return not any(name in environ for name in VARIABLES if not name.startswith("OPENBLAS"))

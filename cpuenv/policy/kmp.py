"""KMP_AFFINITY, with which Intel's and LLVM's OpenMP bind threads. Only this module names it.

Processes that bind within one mask all pick the same CPUs, so only a trainer that is alone on
its slice may bind. The start-up hook loads this module, so it imports little.
"""

import os

from ..hints import Iterable, Mapping, MutableMapping

VARIABLE = "KMP_AFFINITY"
OFF = "none"  # not "disabled", with which Intel's runtime aborts in forked children
RESET = "reset,"


def planned(hyperthreading: bool) -> str:
    return f"granularity=fine,compact,{int(hyperthreading)},0"


def for_trainer(value: str, families: "set[str]") -> str:
    """Bind only so that the main thread gets its mask back: later threads inherit that mask."""
    return OFF if value == OFF or "LLVM" in families else RESET + value  # LLVM 14 has no `reset`


def one_place(cpus: "Iterable[int]") -> str:
    return f"granularity=fine,proclist=[{{{','.join(map(str, cpus))}}}],explicit"


def binds(environ: "Mapping[str, str]") -> bool:
    value = environ.get(VARIABLE, "")
    return any(kind in value for kind in ("compact", "scatter", "balanced", "explicit"))


def binds_for_us(environ: "Mapping[str, str]", ours: str) -> bool:
    return environ.get(VARIABLE) == ours != OFF


def replace(environ: "MutableMapping[str, str]", value: str = OFF) -> "str | None":
    earlier, environ[VARIABLE] = environ.get(VARIABLE), value
    return earlier


def stop_ours(environ: "MutableMapping[str, str]", ours: str) -> bool:
    """Turn the binding off, unless it is the user's. Return whether it was on."""
    return binds_for_us(environ, ours) and bool(replace(environ))


def send(value: str) -> None:
    """Change the variable only for native code and for children, until `resend`."""
    os.putenv(VARIABLE, value)


def resend(environ: "Mapping[str, str]") -> None:
    if VARIABLE in environ:
        send(environ[VARIABLE])

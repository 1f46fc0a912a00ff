"""Shell code that sets a plan's variables, or restores what they replaced.

The code must survive `eval $(...)` without quotes, which splits words and expands globs before
the shell parses it. So it holds no newline, no glob and no run of spaces: odd bytes are escaped.
"""

import os
from collections.abc import Mapping

from ..job.environment import plan_changes
from ..job.setup import Setup
from ..policy import kmp
from ..policy.handoff import EXPORT, VARIABLE, Handoff, option_fields
from ..policy.request import as_text
from ..policy.variables import change
from ..system import procfs

SHELLS = {
    "sh": "sh",
    "bash": "sh",
    "dash": "sh",
    "zsh": "sh",
    "fish": "fish",
    "csh": "csh",
    "tcsh": "csh",
}
SAVED = "_CPUENV_SAVED"
FAIL = "false"
PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=,./:")


def calling_shell() -> str:
    return SHELLS.get(procfs.name_of(os.getppid()).removeprefix("bsd-"), "sh")


def escaped(value: str, form: str) -> str:
    return "".join(chr(byte) if byte in PLAIN else form % byte for byte in os.fsencode(value))


def assignment(shell: str, name: str, value: str | None) -> str:
    if value is None:
        return {"sh": "unset", "fish": "set -e", "csh": "unsetenv"}[shell] + f" {name}"
    if shell == "fish":
        return f"set -gx {name} " + (escaped(value, "\\X%02x") or "''")
    octal = escaped(value, "\\%03o")
    if shell == "csh":
        text = f"'{value}'" if octal == value else f"\"`printf -- '{octal}'`\""
        return f"setenv {name} {text}"
    if octal == value:
        return f"export {name}='{value}'"
    # The dot keeps $(...) from dropping newlines at the end.
    return f'{name}="$(printf -- \'{octal}.\')"; export {name}="${{{name}%.}}"'


def code_for(shell: str, changes: Mapping[str, str | None]) -> str:
    statements = [assignment(shell, name, value) for name, value in changes.items()]
    if shell == "fish":  # its `set` passes on the status of the command before
        statements.append("true")
    return "".join(f"{statement};\n" for statement in statements or ["true"])


def saved_values(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return what each variable held before the first export."""
    saved: dict[str, str | None] = {}
    for entry in environ.get(SAVED, "").split(","):
        name, was_set, digits = entry.partition("=")
        if name.isascii() and name.isidentifier():
            try:
                saved[name] = os.fsdecode(bytes.fromhex(digits)) if was_set else None
            except ValueError:
                continue
    return saved


def export_changes(setup: Setup, environ: Mapping[str, str]) -> dict[str, str | None]:
    changes = plan_changes(setup)
    inherited = setup.inherited
    if inherited is None or inherited.maker == EXPORT:  # a pinned job's plan says more
        # A later `run` finds the launcher's binding for itself.
        options = {
            name: value for name, value in setup.options.items() if name not in ("sharers", "share")
        }
        changes[VARIABLE] = Handoff(
            {
                **option_fields(as_text(options)),
                "maker": EXPORT,
                "threads": setup.plan.threads,
                "place": setup.place,
                "quiet": "1" * setup.is_quiet,
                "shell": len(procfs.mask_of(0)),
                "binding": setup.plan.env[kmp.VARIABLE],
            }
        ).encode()
    saved = {name: environ.get(name) for name in changes} | saved_values(environ)
    changes[SAVED] = ",".join(
        name if value is None else f"{name}={os.fsencode(value).hex()}"
        for name, value in saved.items()
    )
    return changes


def unset_changes(environ: Mapping[str, str]) -> dict[str, str | None]:
    changes = {**saved_values(environ), SAVED: None}
    return {name: changes[name] for name in change(dict(environ), changes)}

"""Run COMMAND on a real Linux kernel with more CPUs than this machine has.

Boots a Debian 12 kernel in QEMU (software emulation, no network, one NUMA node a socket) on a
read-only view of this machine's files; writes are thrown away. COMMAND runs as root in the
current directory, with no stdin and only PATH, HOME and LANG set. Use it to check where threads
land, never to measure speed. Exit status: COMMAND's own, 124 on timeout, 125 if the guest could
not run it.
"""

from __future__ import annotations

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from guest import boot
from host import GuestError
from shape import MAX_APIC_IDS, Shape

NUMBERS = {
    "sockets": (2, "sockets"),
    "cores": (8, "cores a socket"),
    "threads": (2, "threads a core"),
    "memory": (2048, "MiB a socket"),
    "timeout": (600, "seconds, boot included"),
    "boot-timeout": (120, "seconds before a boot is given up and tried again"),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, usage="python scripts/manycore [options] -- COMMAND..."
    )
    for name, (default, meaning) in NUMBERS.items():
        text = f"{meaning} (default {default})"
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=text)
    parser.add_argument(
        "--siblings",
        choices=["adjacent", "split"],
        default="adjacent",
        help="core 0 is CPUs 0,1 (adjacent, the default) or 0,N/2 as on most servers (split)",
    )
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    given = parser.parse_args()
    shape = Shape(given.sockets, given.cores, given.threads, given.memory, given.siblings)
    if min(getattr(given, name.replace("-", "_")) for name in NUMBERS) < 1:
        parser.error("numbers must be positive")
    if shape.apic_id(shape.sockets, 0, 0) > MAX_APIC_IDS:
        parser.error(f"the CPUs must fit in {MAX_APIC_IDS} APIC ids")
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # unwind, so that QEMU stops too
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix="manycore-") as folder:
            return boot(shape, given.command, given.timeout, given.boot_timeout, Path(folder))
    except GuestError as error:
        print(f"manycore: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:  # as in `... | head`
        return 128 + signal.SIGPIPE


sys.exit(main())

"""The emulated machine's CPUs."""

from __future__ import annotations

import itertools
import struct
from dataclasses import dataclass

MAX_APIC_IDS = 255


@dataclass(frozen=True)
class Shape:
    sockets: int
    cores: int
    threads: int
    memory: int
    siblings: str

    def apic_id(self, socket: int, core: int, thread: int) -> int:
        core_bits, thread_bits = (self.cores - 1).bit_length(), (self.threads - 1).bit_length()
        return (socket << core_bits | core) << thread_bits | thread

    def qemu_arguments(self) -> list[str]:
        words = ["-smp", f"sockets={self.sockets},cores={self.cores},threads={self.threads}"]
        words += ["-m", f"{self.memory * self.sockets}M"]
        for node in range(self.sockets):
            words += ["-object", f"memory-backend-ram,id=ram{node},size={self.memory}M"]
            words += ["-numa", f"node,nodeid={node},memdev=ram{node}"]
            words += ["-numa", f"cpu,node-id={node},socket-id={node}"]
        return words

    def split_siblings_table(self) -> bytes:
        """Return an ACPI CPU table (MADT) that lists every first thread before any second one."""
        body = struct.pack("<II", 0xFEE00000, 1)
        counts = self.threads, self.sockets, self.cores
        for thread, socket, core in itertools.product(*map(range, counts)):
            number = (socket * self.cores + core) * self.threads + thread
            body += struct.pack("<4BI", 0, 8, number, self.apic_id(socket, core, thread), 1)
        # Then QEMU's I/O APIC and IRQ overrides.
        body += struct.pack("<4BII", 1, 12, 0, 0, 0xFEC00000, 0)
        for irq, line, flags in (0, 2, 0), (5, 5, 13), (9, 9, 13), (10, 10, 13), (11, 11, 13):
            body += struct.pack("<4BIH", 2, 10, 0, irq, line, flags)
        # QEMU's own identity with a higher revision (2), so that it replaces QEMU's table.
        identity = b"BOCHS ", b"BXPC    ", 2, b"BXPC", 1
        head = struct.pack("<4sIBB6s8sI4sI", b"APIC", 36 + len(body), 1, 0, *identity)
        checksum = -sum(head + body) % 256
        return head[:9] + bytes([checksum]) + head[10:] + body

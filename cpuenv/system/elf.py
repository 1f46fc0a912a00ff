"""Read what an executable or a library needs."""

from __future__ import annotations

import io
import os

from ..record import Record

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_TLS = 1, 2, 3, 7
DT_NEEDED, DT_STRTAB = 1, 5


class Binary(Record):
    """The parts of an ELF file that decide what can be loaded into it."""

    kind: bytes = b""
    """Word size, byte order and architecture. Empty if the file is not ELF."""
    loader: str = ""
    needed: list[str] = []  # noqa: RUF012 (records are never changed)
    thread_data: int = 0
    """The size of its thread-local storage."""


def read_binary(path: str) -> Binary:
    import struct

    try:
        with io.open(path, "rb") as file:  # noqa: UP020 (jobs mock the built-in one)

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(min(size, 1 << 16))

            def string(offset: int) -> str:
                return os.fsdecode(read(offset, 512).partition(b"\0")[0])

            header = read(0, 64)
            if header[:4] != b"\x7fELF":
                return Binary()
            order = "<" if header[5] == 1 else ">"
            layouts = (
                ("32xQ14xHH", "I4xQQ8xQQ", "qQ")
                if header[4] == 2
                else ("28xI10xHH", "III4xII", "iI")
            )
            table, segment, entry = (order + layout for layout in layouts)
            start, step, count = struct.unpack_from(table, header)
            segments = [
                struct.unpack_from(segment, read(start + n * step, step)) for n in range(count)
            ]
            loader, tags, thread_data = "", [], 0
            for kind, offset, _, size, in_memory in segments:
                if kind == PT_INTERP:
                    loader = string(offset)
                elif kind == PT_TLS:
                    thread_data = in_memory
                elif kind == PT_DYNAMIC:
                    tags = list(struct.iter_unpack(entry, read(offset, size)))
            names = dict(tags).get(DT_STRTAB, -1)
            needed = [
                string(offset + names - address + position)
                for kind, offset, address, size, _ in segments
                if kind == PT_LOAD and address <= names < address + size
                for tag, position in tags
                if tag == DT_NEEDED
            ]
            return Binary(
                kind=header[4:6] + header[18:20],
                loader=loader,
                needed=needed,
                thread_data=thread_data,
            )
    except (OSError, ValueError, OverflowError, IndexError, struct.error):
        return Binary()

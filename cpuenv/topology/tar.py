"""Walk the entries of a tar file.

tarfile needs 60 µs an entry, so an archive within the size limit could keep it busy for half a
minute. It also takes a cut or garbled header for the end.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator

from ..errors import BadUsage

BLOCK = 512
MAX_UNPACKED, MAX_ENTRIES, MAX_FILE, MAX_NAME = 256 << 20, 300_000, 32 << 20, 4096
FILE, HARD_LINK, SYMBOLIC_LINK = b"0", b"1", b"2"
LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
PAX = b"x"
END = bytes(BLOCK)


class Stream:
    """The unpacked bytes of a file, which may not pass the size limit."""

    def __init__(self, file: io.BufferedReader) -> None:
        magic, self.total = file.peek(6), 0
        self.file: io.BufferedIOBase = file
        if magic.startswith(b"\x1f\x8b"):
            self.file = io.BufferedReader(gzip.GzipFile(fileobj=file), 1 << 16)
        elif magic.startswith(b"\xfd7zXZ"):
            self.file = io.BufferedReader(lzma.LZMAFile(file), 1 << 16)  # noqa: SIM115
        elif magic.startswith(b"BZh"):
            self.file = io.BufferedReader(bz2.BZ2File(file), 1 << 16)

    def spend(self, size: int) -> None:
        self.total += size
        if self.total > MAX_UNPACKED:
            raise BadUsage(
                f"the archive unpacks to more than the limit of {MAX_UNPACKED >> 20} MiB"
            )

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        if len(data) < size:
            raise EOFError("it ends early")
        return data

    def content(self, size: int) -> bytes | None:
        """Return an entry's bytes, or None for one that is too large to keep."""
        self.spend(BLOCK + size + -size % BLOCK)
        if size <= MAX_FILE:
            return self.read(size + -size % BLOCK)[:size] if size else b""
        for left in range(size + -size % BLOCK, 0, -(1 << 20)):
            self.read(min(left, 1 << 20))
        return None


def number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    return abs(int(field.strip(b"\0 ") or b"0", 8))


def is_sound(header: bytes) -> bool:
    # Adler-32's low half is one more than the sum of the bytes, and far quicker than sum().
    total = zlib.adler32(header[:148] + b" " * 8 + header[156:]) & 0xFFFF
    return total == (number(header[148:156]) + 1) % 65521


def pax_names(data: bytes) -> dict[bytes, bytes]:
    names = {}
    for key in LONG_NAMES.values():
        if (start := data.find(b" " + key + b"=")) >= 0:
            names[key] = data[start + len(key) + 2 :].partition(b"\n")[0]
    return names


def entries(file: io.BufferedReader) -> Iterator[tuple[bytes, str, str, bytes | None]]:
    """Yield each entry's kind, name, link and content."""
    stream, longer = Stream(file), {}
    for _ in range(MAX_ENTRIES + 1):
        header = stream.read(BLOCK)
        if header == END:
            while rest := stream.file.read(1 << 20):  # the checksum comes last
                stream.spend(len(rest))
            return
        if not is_sound(header):
            raise ValueError("a header is garbled")
        kind = header[156:157].replace(b"\0", FILE)
        data = stream.content(0 if kind in b"123456" else number(header[124:136]))
        if kind in LONG_NAMES:
            longer[LONG_NAMES[kind]] = (data or b"").rstrip(b"\0")
        elif kind == PAX:
            longer.update(pax_names(data or b""))
        else:
            name, link = header[:100].partition(b"\0")[0], header[157:257].partition(b"\0")[0]
            if header[257:263] == b"ustar\0" and header[345]:
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            name, link, longer = longer.get(b"path", name), longer.get(b"linkpath", link), {}
            if max(len(name), len(link)) > MAX_NAME:
                raise BadUsage(
                    f"the archive has a name longer than the limit of {MAX_NAME:,} bytes"
                )
            yield (
                kind,
                name.decode(errors="surrogateescape"),
                link.decode(errors="surrogateescape"),
                data,
            )
    raise BadUsage(f"the archive has more than the limit of {MAX_ENTRIES:,} entries")

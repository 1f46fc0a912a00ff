"""The host's tools, and the guest kernel, which is unpacked to a cache and never installed."""

from __future__ import annotations

import lzma
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "manycore"
PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "busybox": "busybox-static",
    "cpio": "cpio",
    "setpriv": "util-linux",
    "apt-get": "apt",
}
MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]
SETUP_SECTORS_AT, PAYLOAD_OFFSET_AT = 0x1F1, 0x248  # in the x86 boot header


class GuestError(Exception):
    def __init__(self, message: str, status: int = 125) -> None:
        super().__init__(message)
        self.status = status


def output_of(*command: str, cwd: Path, given: bytes = b"") -> bytes:
    done = subprocess.run(command, cwd=cwd, input=given, capture_output=True)
    if done.returncode:
        raise GuestError(f"{shlex.join(command)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def static_busybox() -> Path:
    """Check that every tool is there, and return the one that the guest needs a copy of."""
    missing = [package for tool, package in PACKAGES.items() if not shutil.which(tool)]
    busybox = Path(shutil.which("busybox") or os.devnull)
    if b"ld-linux" in busybox.read_bytes()[:4096]:  # an initramfs has no libraries
        missing.append("busybox-static")
    if missing:
        raise GuestError(f"missing Debian packages; run: apt-get install {' '.join(missing)}")
    return busybox


def cached_kernel() -> Path:
    """Return a folder that holds vmlinux and its modules."""
    kernel = CACHE / "kernel"
    if kernel.exists():
        return kernel
    depends = subprocess.getoutput("apt-cache depends linux-image-amd64")
    package = re.search(r": (linux-image-\d\S+)", depends)
    if not package:
        raise GuestError("apt does not know linux-image-amd64; run apt-get update")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        output_of("apt-get", "download", package[1], cwd=folder)
        output_of("dpkg", "-x", str(next(folder.glob("*.deb"))), ".", cwd=folder)
        (fresh := folder / "kernel").mkdir()
        (fresh / "vmlinux").write_bytes(decompressed(next(folder.glob("boot/vmlinuz-*"))))
        for position, module in enumerate(modules_in_load_order(folder)):
            shutil.copy(module, fresh / f"{position:02}-{module.name}")
        if not kernel.exists():  # another run may have been quicker
            fresh.rename(kernel)
    return kernel


def decompressed(vmlinuz: Path) -> bytes:
    """The emulated CPU would need seconds for this at every boot."""
    image = vmlinuz.read_bytes()
    start = (image[SETUP_SECTORS_AT] + 1) * 512 + struct.unpack_from(
        "<I", image, PAYLOAD_OFFSET_AT
    )[0]
    return lzma.LZMADecompressor().decompress(image[start:])


def modules_in_load_order(folder: Path) -> list[Path]:
    files = {path.stem.replace("-", "_"): path for path in folder.rglob("*.ko")}
    order: list[Path] = []

    def add(name: str) -> None:
        module = files.get(name.replace("-", "_"))
        if module and module not in order:
            for names in re.findall(rb"\0depends=([^\0]*)", module.read_bytes()):
                for dependency in names.decode().split(","):
                    add(dependency)
            order.append(module)

    for name in MODULES:
        add(name)
    return order

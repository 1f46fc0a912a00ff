"""Boot the guest, and relay its output and exit status."""

from __future__ import annotations

import contextlib
import os
import select
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from host import GuestError, cached_kernel, output_of, static_busybox
from shape import Shape

# Skip hardening, self-tests, tracing and calibration (half the boot time), and do not mistake
# slow emulated CPUs for hung ones.
KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 rodata=off lsm= audit=0"
    " cryptomgr.notests noreplace-smp lpj=10000000 tsc=reliable no_timer_check"
    " rcupdate.rcu_expedited=1 nowatchdog rcupdate.rcu_cpu_stall_suppress=1"
    " initcall_blacklist=tracer_init_tracefs,trace_eval_init,ftrace_check_for_weak_functions,"
    "slab_sysfs_init,i8042_init"
)
# setpriv makes QEMU die with this process, even if that is killed outright.
QEMU = (
    "setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -display none -nic none -no-reboot"
    " -serial stdio -accel tcg,thread=multi -cpu Haswell-v4 -initrd initrd"
    " -device virtio-serial-pci"
    " -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
)
TIMED_OUT = 124
BOOT_ATTEMPTS = 3
READY = "manycore: ready"  # init.sh says it on the console before it starts the command


class BootFailed(GuestError):
    """The command has not started, so it is safe to boot again."""


def build_initramfs(shape: Shape, command: list[str], folder: Path) -> None:
    busybox, root = static_busybox(), folder / "root"
    shutil.copytree(cached_kernel(), root, ignore=shutil.ignore_patterns("vmlinux"))
    shutil.copy(busybox, root / "busybox")
    shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
    (root / "init").chmod(0o755)
    kept = [f"{name}={os.environ[name]}" for name in ("PATH", "HOME", "LANG") if name in os.environ]
    line = shlex.join(["/usr/bin/env", "-i", "-C", os.getcwd(), *kept, *command])
    (root / "command").write_text(f"exec {line}")
    if shape.siblings == "split":  # the kernel prefers ACPI tables found here to the firmware's
        (tables := root / "kernel/firmware/acpi").mkdir(parents=True)
        (tables / "apic.aml").write_bytes(shape.split_siblings_table())
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = output_of("cpio", "-o", "-H", "newc", cwd=root, given=names.encode())
    (folder / "initrd").write_bytes(archive)


def boot(shape: Shape, command: list[str], timeout: int, boot_timeout: int, folder: Path) -> int:
    """Now and then the emulated kernel locks up as it boots, so it gets several attempts."""
    build_initramfs(shape, command, folder)
    deadline = time.monotonic() + timeout
    for _ in range(BOOT_ATTEMPTS - 1):
        with contextlib.suppress(BootFailed):
            return boot_once(shape, deadline, boot_timeout, folder)
        print("manycore: the guest did not boot; trying again", file=sys.stderr)
    return boot_once(shape, deadline, boot_timeout, folder)


def boot_once(shape: Shape, deadline: float, boot_timeout: int, folder: Path) -> int:
    qemu = [*QEMU.split(), *shape.qemu_arguments(), "-append", KERNEL_ARGUMENTS]
    qemu += ["-kernel", str(cached_kernel().resolve() / "vmlinux")]
    (out, err, status), writers = zip(*(os.pipe() for _ in range(3)))
    for port, writer in enumerate(writers, 1):
        qemu += ["-chardev", f"file,id=port{port},path=/dev/fd/{writer}"]
        qemu += ["-device", f"virtserialport,nr={port},chardev=port{port}"]
    with open(folder / "console", "wb") as log:
        guest = subprocess.Popen(
            qemu, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=writers
        )
    boot_deadline = time.monotonic() + boot_timeout
    try:
        while time.monotonic() < deadline:
            ready = select.select([out, err, status], [], [], 0.2)[0]
            for stream in {out, err}.intersection(ready):
                os.write(1 if stream == out else 2, os.read(stream, 65536))
            if ready == [status]:  # only once all output is drained
                return int(os.read(status, 16))
            stopped = not ready and guest.poll() is not None
            if stopped or time.monotonic() > boot_deadline:
                console = (folder / "console").read_text(errors="replace")
                if READY not in console:
                    raise BootFailed(f"the guest did not boot:\n{console[-4000:]}")
                if stopped:
                    raise GuestError(f"the guest stopped early:\n{console[-4000:]}")
                boot_deadline = deadline
        raise GuestError("timed out; --timeout gives it longer", TIMED_OUT)
    finally:
        guest.kill()
        guest.wait()
        for end in out, err, status, *writers:
            os.close(end)

"""The emulator's launcher, with a QEMU that fails to boot."""

import os
import shutil
import subprocess
import sys

import pytest
from emulated import needs_emulator
from support import PROJECT

pytestmark = [pytest.mark.manycore, needs_emulator]
QEMU = "qemu-system-x86_64"
AGAIN = "trying again"


def emulate(folder, qemu_script, *arguments):
    (folder / QEMU).write_text(f"#!/bin/sh\n{qemu_script}\n")
    (folder / QEMU).chmod(0o755)
    command = [sys.executable, PROJECT / "scripts/manycore", "--cores", "1", *arguments]
    env = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)


def test_a_boot_that_hangs_is_given_up_after_three_attempts(tmp_path):
    done = emulate(tmp_path, "exec sleep 600", "--boot-timeout", "1", "--", "true")
    assert (done.returncode, done.stderr.count(AGAIN)) == (125, 2)


def test_a_command_that_has_started_is_never_run_again(tmp_path):
    script = f'[ -e tried ] && exec {shutil.which(QEMU)} "$@"; touch tried'
    crash = "echo ran; sleep 2; busybox reboot -f"
    done = emulate(tmp_path, script, "--", "sh", "-c", crash)
    assert (done.returncode, done.stdout) == (125, "ran\n")
    assert AGAIN in done.stderr
    assert "stopped early" in done.stderr

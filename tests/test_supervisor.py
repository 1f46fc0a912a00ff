"""Signals and children under --spawn, doctor and tune: as they would be without cpuenv."""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import CPUENV, is_running, needs, run, wait_until

SPAWN = [CPUENV, "run", "-q", "--spawn"]
TWO = [*SPAWN, "--trainers", "2", "--threads", "1"]
DOCTOR = [CPUENV, "doctor", "--"]
TUNE = [CPUENV, "tune", "-q", "--budget", "600", "--"]
# Prints each signal that it gets, from the kernel's own queue, and ends on SIGUSR2.
LISTENER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
os.write(1, b"ready\\n")
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGUSR2:
    os.write(1, b"%d\\n" % number)
"""
SAVER = "trap 'sleep 0.5; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"


def lines(job, count):
    return [job.stdout.readline().strip() for _ in range(count)]


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["pid", "group"])
@pytest.mark.parametrize(("under", "copies"), [(TWO, 2), (DOCTOR, 1)], ids=["spawn", "doctor"])
def test_each_signal_reaches_each_trainer_once(under, copies, send, start):
    job = start(*under, sys.executable, "-c", LISTENER)
    assert lines(job, copies) == ["ready"] * copies
    for name in ["USR1", "XCPU", "ALRM", "URG", "WINCH", "HUP", "INT", "USR1", "TERM"]:
        send(job.pid, number := signal.Signals[f"SIG{name}"])
        assert lines(job, copies) == [str(number.value)] * copies
        time.sleep(0.15)  # a second copy would come by now, or else before the next one
    job.send_signal(signal.SIGUSR2)
    assert not [line for line in job.stdout.read().splitlines() if line.isdigit()]


def test_a_trainers_copy_command_is_not_signalled(start):
    code = "import signal, subprocess; signal.signal(15, lambda *_: print('got', flush=True));"
    code += " subprocess.run('echo ready; read _; echo copied', shell=True)"
    job = start(*SPAWN, sys.executable, "-c", code)
    assert lines(job, 1) == ["ready"]
    job.terminate()
    assert lines(job, 1) == ["got"]
    assert (job.communicate("\n")[0], job.returncode) == ("copied\n", 0)


def test_a_wrapper_that_exits_0_leaves_its_trainer_the_signal_and_the_time(start):
    job = start(*SPAWN, "sh", "-c", "trap 'exit 0' TERM; sh -c \"$0\" & wait", SAVER)
    assert lines(job, 1) == ["ready"]
    job.terminate()
    assert (job.stdout.read(), job.wait()) == ("saved\n", 0)


def test_after_a_signal_a_failure_leaves_the_others_to_save(start):
    script = "trap '[ $RANK = 1 ] && exit 99; sleep 6; echo saved; exit' USR1; echo ready"
    job = start(*TWO, "sh", "-c", f"{script}; while :; do sleep 0.1; done")
    assert lines(job, 2) == ["ready"] * 2
    job.send_signal(signal.SIGUSR1)
    assert (job.stdout.read(), job.wait()) == ("saved\n", 99)


def test_the_end_of_the_grace_time_is_announced(start):
    script = "trap '' TERM; echo ready; sleep 500"
    job = start(*SPAWN, "--grace", "1", "sh", "-c", script, stderr=subprocess.PIPE)
    assert lines(job, 1) == ["ready"]
    sent = time.monotonic()
    job.terminate()
    assert "rank 0 has not ended after 1 s, and is killed (--grace" in job.communicate()[1]
    assert (job.returncode, time.monotonic() - sent >= 1) == (137, True)


def test_what_a_successful_trainer_leaves_goes_on_even_if_another_fails(tmp_path):
    first = "nohup sh -c 'sleep 2; echo up >uploaded' & seq 9 > >(sleep 1; gzip >f); echo $$ >pid"
    second = "until [ -s pid ] && ! kill -0 $(cat pid); do sleep 0.1; done; sleep 500 & exit 3"
    run(
        *TWO,
        "bash",
        "-c",
        f"if [ $RANK = 0 ]; then {first}; else {second}; fi",
        cwd=tmp_path,
        status=3,
    )
    assert (
        run("zcat", tmp_path / "f").stdout.split()[-1],
        (tmp_path / "uploaded").read_text(),
    ) == ("9", "up\n")


def test_a_killed_launcher_takes_even_a_detached_child_with_it(start):
    job = start(*SPAWN, "sh", "-c", "(setsid sleep 500 & echo $!); sleep 500")
    [pid] = lines(job, 1)
    job.kill()
    wait_until(lambda: not is_running(pid))


@needs("unshare")
@pytest.mark.skipif(os.geteuid() != 0, reason="a pid namespace needs root")
def test_as_pid_1_it_reaps_orphans():
    script = "pid=$(true & echo $!); while [ -e /proc/$pid ]; do sleep 0.1; done"
    run(
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        *SPAWN,
        "sh",
        "-c",
        script,
        timeout=60,
    )


class Terminal:
    def __init__(self, *command):
        self.pid, self.descriptor = pty.fork()
        if not self.pid:
            os.execvp(command[0], command)
        self.text = ""

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def expect(self, words):
        while words not in self.text:
            assert select.select([self.descriptor], [], [], 60)[0], self.text
            self.text += os.read(self.descriptor, 4096).decode()
        before, _, self.text = self.text.partition(words)
        return before


@pytest.fixture
def shell(tmp_path):
    terminal = Terminal(
        "env", "-C", str(tmp_path), "HISTFILE=", "bash", "--norc", "--noediting", "-i"
    )
    terminal.type("stty -echo; PS1=; echo $((6 * 7))\n")
    terminal.expect("42")
    yield terminal
    os.close(terminal.descriptor)
    os.waitpid(terminal.pid, 0)


@pytest.mark.parametrize("under", [SPAWN, DOCTOR, TUNE], ids=["spawn", "doctor", "tune"])
def test_ctrl_c_ends_a_shells_loop(under, shell):
    job = f'{" ".join(under)} sh -c "echo job \\$0 >/dev/tty; exec sleep 500" $n'
    shell.type(f"bash -c 'for n in 1 2; do {job}; done'\n")
    shell.expect("job 1")
    shell.type("\x03")
    time.sleep(0.1)  # Ctrl-C discards what has been typed
    shell.type("echo status $?\n")
    assert "job 2" not in shell.expect("status 130")


def test_rank_0_has_the_terminal_and_stops_for_input_in_the_background(shell):
    shell.type(f"{' '.join(SPAWN)} sh -c 'echo asks; read word </dev/tty; echo got $word' &\n")
    shell.expect("asks")
    shell.type("until jobs | grep -q Stopped; do sleep 0.1; done; echo stopped; fg\n")
    shell.expect("stopped")
    shell.type("answer\n")
    shell.expect("got answer")


def test_ctrl_z_stops_a_trial(shell):
    shell.type(f"{' '.join(TUNE)} sh -c 'echo pid $$. >/dev/tty; exec sleep 500'\n")
    shell.expect("pid ")
    pid = shell.expect(".")
    shell.type("\x1a")
    shell.expect("Stopped")
    assert state(pid) == "T"
    shell.type("kill %1; fg\n")
    wait_until(lambda: not is_running(pid))


def test_tune_ends_only_what_it_started(tmp_path):
    tune = f"{CPUENV} tune --budget 3 --metric 'rate (.)' -- echo rate 1"
    run("bash", "-c", f"({tune} > >(cat >log; echo end >>log))", cwd=tmp_path)
    wait_until(lambda: (tmp_path / "log").read_text().endswith("end\n"))
    assert "cpuenv run" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("under", [SPAWN, DOCTOR, TUNE], ids=["spawn", "doctor", "tune"])
def test_the_true_status_with_sigchld_ignored(under):
    ignore = "import os, signal, sys; signal.signal(17, signal.SIG_IGN); "
    ignore += "os.execv(sys.argv[1], sys.argv[1:])"
    done = run(sys.executable, "-c", ignore, *under, "sh", "-c", "sleep 1; exit 3", status=None)
    assert done.returncode == 3 if under is SPAWN else "status 3" in done.stdout + done.stderr
    assert done.returncode


def test_a_trainer_starts_with_the_signal_settings_that_we_were_given():
    show = ["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"]
    assert run("nohup", *SPAWN, *show).stdout == run("nohup", *show).stdout

import os
import signal
import subprocess
import sys

import pytest
from machines import server, write
from support import (
    CPUENV,
    MASK,
    TORCHRUN,
    TRAIN,
    cpuenv,
    needs,
    needs_two_cpus,
    python,
    reports,
    run,
    show,
    trained_on,
    wait_until,
)

from cpuenv.job.claim import offers
from cpuenv.job.setup import resolve

pytestmark = [needs_two_cpus, pytest.mark.usefixtures("no_other_claims")]
CLAIM = [CPUENV, "run", "-q", "--claim"]
# Holds a lock of its own on each CPU that it was given, so that any overlap fails at once.
WITNESS = """
import fcntl, os, sys, time
file = open(sys.argv[1], "w")
for cpu in os.sched_getaffinity(0):
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cpu)
time.sleep(0.05)
file.close()
if sys.argv[2] == "die":
    os.kill(os.getpid(), 9)
"""


def test_32_jobs_of_mixed_sizes_never_share_a_cpu(start, tmp_path):
    fates = ["die" if job % 4 == 0 else "live" for job in range(32)]
    jobs = [
        start(
            *CLAIM,
            "--trainers",
            job % 3 + 1,
            sys.executable,
            "-c",
            WITNESS,
            tmp_path / "cpus",
            fate,
            stderr=subprocess.DEVNULL,
        )
        for job, fate in enumerate(fates)
    ]
    assert [job.wait(120) for job in jobs] == [-9 if fate == "die" else 0 for fate in fates]


def test_waits_says_for_whom_and_starts_when_the_holder_dies(start):
    holder = start(
        *CLAIM, "--cpu0", "use", "sh", "-c", "exec 3>&- 9>&-; sleep 500 & echo held; wait"
    )
    assert holder.stdout.readline() == "held\n"
    waiter, quitter = (start(*CLAIM, "echo", "ran", stderr=subprocess.PIPE) for _ in range(2))
    for job in waiter, quitter:
        assert f"waiting for CPUs held by pid {holder.pid}" in job.stderr.readline()
    quitter.send_signal(signal.SIGINT)
    assert (quitter.wait(60), quitter.stdout.read()) == (130, "")
    holder.kill()  # its child lives on, and must not keep the claim
    assert waiter.communicate(timeout=60)[0] == "ran\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_claims_hold_between_users(start):
    code = """if True:
        import os, sys
        from cpuenv.job.locks import Locks
        os.setuid(65534)
        print(Locks(0).take([int(sys.argv[1])]), flush=True)
        input()
    """
    assert start(sys.executable, "-c", code, MASK[0]).stdout.readline() == "True\n"
    [seen] = reports(*CLAIM, "--trainers", "2")
    assert MASK[0] not in seen["cpus"]


def test_claims_inside_a_claim_divide_it():
    inner = f"{CPUENV} run -q --claim --trainers 2 echo ran"
    assert run(*CLAIM, "sh", "-c", f"{inner}; exec {inner}").stdout == "ran\nran\n"


def test_apply_keeps_the_claimed_cpus():
    code = (
        "import cpuenv, os; mask = os.sched_getaffinity(0); assert set(cpuenv.apply().cpus) == mask"
    )
    assert python(code, under=[*CLAIM, "--trainers", "2"]).stderr == ""


def test_scattered_free_cpus_serve_when_no_slice_is_free(tmp_path):
    setup = resolve({"trainers": 4, "cpu0": "use"}, sysroot=write(tmp_path, server(2, 4, 2)))
    assert next(offers(setup, {1, 2, 3, 4, 5, 9})) == [2, 3, 4, 5]
    assert not list(offers(setup, {1, 2, 3}))


def test_a_slice_that_spans_nodes_is_offered_last(tmp_path):
    setup = resolve({"trainers": 3}, sysroot=write(tmp_path, server(2, 4, 2)))
    offered = offers(setup, set(setup.plan.cpus))
    assert [len({cpu // 8 for cpu in next(offered)}) for _ in range(3)] == [1, 1, 2]


@pytest.mark.parametrize(("before", "inside"), [(":", "exec 200>lock"), ("ulimit -n 200", ":")])
def test_a_claim_survives_a_scripts_own_descriptors(before, inside, start, tmp_path):
    job = [*CLAIM, "--cpu0", "use", "bash", "-c", f"{inside}; echo held; read"]
    holder = start("bash", "-c", f'{before}; exec "$@"', "-", *job, cwd=tmp_path)
    assert holder.stdout.readline() == "held\n"
    assert "waiting for CPUs" in start(*CLAIM, "true", stderr=subprocess.PIPE).stderr.readline()


@needs("ip")
@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
def test_two_torchrun_nodes_in_network_namespaces(start, request):
    names = [f"cpuenv-test-{os.getpid()}-{node}" for node in range(2)]
    for name in names:
        run("ip", "netns", "add", name)
        request.addfinalizer(lambda name=name: run("ip", "netns", "delete", name))
    run(*f"ip -n {names[0]} link add link0 type veth peer name link0 netns {names[1]}".split())
    nodes = []
    for node, name in enumerate(names):
        for words in (
            f"addr add 10.77.0.{node + 1}/24 dev link0",
            "link set link0 up",
            "link set lo up",
        ):
            run("ip", "-n", name, *words.split())
        place = (
            f"--nnodes 2 --node-rank {node} --master-addr 10.77.0.1 --local-addr 10.77.0.{node + 1}"
        )
        # The two "machines" have the same CPUs, so each claims a half.
        launcher = [CPUENV, "run", "--trainers", "2", "--claim", *TORCHRUN, *place.split()]
        nodes.append(
            start(
                "ip", "netns", "exec", name, *launcher, *TRAIN, env={"GLOO_SOCKET_IFNAME": "link0"}
            )
        )
    out = "".join(node.communicate(timeout=200)[0] for node in nodes)
    assert sorted(trained_on(out)) == show("--trainers", "2")["plan"]["slices"]


@needs_two_cpus
def test_apply_claims_again_without_dividing_and_gives_up_its_claim_on_leaving():
    code = f"""
        import os, subprocess, cpuenv
        def other():
            words = [{CPUENV!r}, "run", "--trainers", "2", "--claim", "--", "true"]
            words = ["taskset", "-c", ",".join(map(str, mask)), *words]
            return subprocess.run(words, env=clean, capture_output=True, text=True).stderr
        clean, mask = dict(os.environ), os.sched_getaffinity(0)
        first = cpuenv.apply(trainers=2, claim=True)
        with cpuenv.apply(trainers=2, claim=True) as again:
            assert again == first and os.sched_getaffinity(0) == set(first.cpus) < mask
            while_held = other()
        assert os.sched_getaffinity(0) == mask and dict(os.environ) == clean
        assert other() != while_held
    """
    python(code, under=["taskset", "-c", f"{MASK[0]},{MASK[1]}"])


def holding(start, cpus):
    job = start(*CLAIM, "--cpus", cpus, "sh", "-c", "echo held; read x", stderr=subprocess.PIPE)
    wait_until(lambda: job.pid in [claim["pid"] for claim in show()["claims"]])
    return job


def test_claims_are_served_in_turn_and_show_lists_them(start):
    first, second = MASK[:2]
    jobs = [holding(start, cpus) for cpus in (first, f"{first},{second}", second)]
    listed = {c["pid"]: (c["cpus"], c["waiting"]) for c in show()["claims"]}
    expected = [([first], False), ([first, second], True), ([second], True)]
    assert [listed[job.pid] for job in jobs] == expected
    assert "behind 1 waiting job" in jobs[2].stderr.readline()
    drawn = cpuenv("show").stdout
    assert all(words in drawn for words in ("  claim ", f"A pid {jobs[0].pid} (", "waits for"))
    for job in jobs:
        assert job.stdout.readline() == "held\n"
        job.kill()


def test_a_waiter_that_is_stopped_or_wants_other_cpus_holds_back_none(start):
    first, second = MASK[:2]
    holding(start, first), holding(start, first)
    run(*CLAIM, "--cpus", second, "true", timeout=60)
    holding(start, f"{first},{second}").send_signal(signal.SIGSTOP)
    run(*CLAIM, "--cpus", second, "true", timeout=60)


def test_a_claim_of_an_earlier_release_is_kept_off(start):
    code = "import fcntl; file = open('/dev/full', 'w')"
    code += f"; fcntl.lockf(file, fcntl.LOCK_EX, 1, {MASK[0]}); print(flush=True); input()"
    start(sys.executable, "-c", code).stdout.readline()
    assert MASK[0] not in reports(*CLAIM, "--trainers", "2")[0]["cpus"]


def test_apply_keeps_a_claim_and_says_so_until_it_is_given_back():
    code = """
        import os, cpuenv
        whole, half = sorted(os.sched_getaffinity(0)), cpuenv.apply(trainers=2, claim=True).cpus
        assert cpuenv.apply().cpus == cpuenv.apply(trainers=1).cpus == half
        assert cpuenv.apply(claim=False).cpus == whole == sorted(os.sched_getaffinity(0))
        assert f" {os.getpid()} " not in open("/proc/locks").read()
    """
    said = python(code, under=["taskset", "-c", f"{MASK[0]},{MASK[1]}"]).stderr
    assert said.count("apply(claim=False) gives it back") == 1

import os

from support import MASK, assert_refused, cpuenv, needs_two_cpus, run, show
from test_doctor import FAULTS, TWO_CPUS, ready

pytestmark = needs_two_cpus


def masks(pid):
    return {
        tuple(sorted(os.sched_getaffinity(int(tid)))) for tid in os.listdir(f"/proc/{pid}/task")
    }


def test_every_thread_moves_and_the_printed_commands_undo_it(start):
    pid = ready(start(*FAULTS, "sleepers", "3")).pid
    os.sched_setaffinity(int(max(os.listdir(f"/proc/{pid}/task"))), MASK[:1])
    before = masks(pid)
    undo = cpuenv("pin", pid, "--cpus", MASK[-1]).stdout
    assert masks(pid) == {(MASK[-1],)}
    run("sh", "-ec", undo)
    assert masks(pid) == before


def test_each_ranked_child_gets_its_slice(start):
    rank = "LOCAL_RANK=$r LOCAL_WORLD_SIZE=2 sh -c 'echo $LOCAL_RANK $$; exec sleep 99'"
    job = start("sh", "-c", f"for r in 0 1; do {rank} & done; wait")
    ranks = sorted(job.stdout.readline().split() for _ in range(2))
    cpuenv("pin", job.pid)
    assert [masks(pid) for _, pid in ranks] == [
        {tuple(cpus)} for cpus in show("--trainers", "2")["plan"]["slices"]
    ]


def test_it_mends_a_stacked_job(start):
    pid = ready(start("taskset", "-c", MASK[-1], *FAULTS, "spinners"), 2).pid
    cpuenv("pin", pid)
    assert masks(pid) == {tuple(show()["plan"]["cpus"])}


def test_squeezing_busy_threads_needs_force(start):
    pid = ready(start(*TWO_CPUS, *FAULTS, "matmul")).pid
    assert_refused(cpuenv("pin", pid, "--cpus", MASK[1], status=1), "--force")
    assert masks(pid) == {tuple(MASK[:2])}
    cpuenv("pin", pid, "--cpus", MASK[1], "--force")
    assert masks(pid) == {(MASK[1],)}


def test_a_missing_process():
    assert_refused(cpuenv("pin", "4194305", status=1), "no process")

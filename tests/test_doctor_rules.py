"""The rules, on windows that two cores cannot produce."""

import os
from dataclasses import replace

import pytest

from cpuenv.cli.diagnosis import draw_findings, draw_job
from cpuenv.doctor.counters import Reading, Totals
from cpuenv.doctor.crowds import crowd_remarks
from cpuenv.doctor.diagnose import diagnose
from cpuenv.doctor.samples import Cpu, Inside, Loader, Process, Stall, Thread, Throttling, Window
from cpuenv.doctor.stalls import Stalls

ALL = tuple(range(32))
SET = {"OMP_NUM_THREADS": "31"}
GNU = {"/torch/libgomp.so.1": "GNU", "/sklearn/libgomp-e9.so.1": "GNU"}


def window(threads, loads, process=None, **facts):
    first = Process(1, command=("python", "my train.py"), **{"settings": SET, **(process or {})})
    cpus = {cpu: loads.get(cpu, Cpu()) for cpu in ALL}
    return Window(3, threads, {1: first}, cpus, **facts)


def team(size, mask, **load):
    return [Thread(1, 1 + n, mask, seen_on=(mask[n % len(mask)],), **load) for n in range(size)]


def codes(seen):
    return [finding.code for finding in diagnose(seen)]


def busy(cpus, **shares):
    return dict.fromkeys(cpus, Cpu(1.0, **shares))


def test_a_full_team_beside_an_idle_cpu0_is_healthy():
    seen = window(team(31, ALL[1:], running=0.97, queued=0.02), busy(ALL[1:]), {"runtimes": GNU})
    assert codes(seen) == []


def test_a_crowd_beside_an_idle_cpu0_is_not_stacked():
    seen = window(team(124, ALL[1:], running=0.25, queued=0.75), busy(ALL[1:]), {"settings": {}})
    assert codes(seen) == ["oversubscribed", "not-applied"]
    assert diagnose(seen)[0].fix == "cpuenv run -- python 'my train.py'"


def test_teams_bound_to_the_same_cpus():
    threads = [Thread(1, n, (n % 8,), running=0.25, queued=0.75) for n in range(32)]
    assert codes(window(threads, busy(range(8)))) == ["stacked"]


def test_neighbours_that_take_the_cpus():
    [finding] = diagnose(window(team(32, ALL, running=0.25, queued=0.75), busy(ALL)))
    assert finding.fix.startswith("cpuenv run --trainers 4 --claim --")


def test_waiting_under_a_quota_is_not_contention():
    loads = dict.fromkeys(ALL, Cpu(0.125))
    seen = window(
        team(32, ALL, running=0.125, queued=0.875),
        loads,
        quota=4,
        throttling=Throttling(4, 1.0, 28),
    )
    assert codes(seen) == ["throttled"]


@pytest.mark.parametrize(
    ("process", "facts", "expected"),
    [({}, {}, ["serial"]), ({"holds_gpu": True}, {}, []), ({}, {"quota": 1.0}, [])],
)
def test_one_busy_thread(process, facts, expected):
    assert codes(window(team(1, ALL, running=1.0), busy([0]), process, **facts)) == expected


def test_a_serial_phase_is_no_finding():
    parallel = window(team(32, ALL, running=1.0), busy(ALL))
    assert codes(window(team(1, ALL, running=1.0), busy([0]), parts=[parallel])) == []


def test_interrupts_count_only_where_the_job_runs():
    loads = busy(ALL) | busy([0], interrupts=0.4)
    assert codes(window(team(32, ALL, running=0.95), loads)) == ["cpu0-interrupts"]
    assert codes(window(team(31, ALL[1:], running=0.95), loads)) == []


def test_kernel_time_without_faults_is_not_page_faults():
    assert codes(window(team(32, ALL, running=1.0, in_kernel=0.4, faults=50), busy(ALL))) == []
    huge = window(
        team(32, ALL, running=1.0, in_kernel=0.4, faults=5000), busy(ALL), huge_faults=10**6
    )
    assert codes(huge) == ["page-faults"]


@pytest.mark.parametrize("count", [2, 16, 64, 256])
def test_the_drawing_fits_80_columns(count):
    cpus = dict.fromkeys(range(count), Cpu(1.0, 0.4, 0.1))
    seen = Window(3, team(count, tuple(range(0, count, 2)), running=1.0), {1: Process(1)}, cpus)
    assert (
        max(len(line.replace("\x1b[1m", "").replace("\x1b[0m", "")) for line in draw_job(seen, []))
        <= 80
    )


def trainer(**facts):
    usual = {"steps": 100, "seconds": 10, "age": 12, "start_up": 2, "pools": {"torch": 32}}
    return {1: Inside(1, cpus=list(ALL), **{**usual, **facts})}


@pytest.mark.parametrize(
    ("leader", "others", "facts", "expected"),
    [
        (0.1, team(32, ALL, running=0.9)[1:], {}, ["idle-spin"]),
        (0.1, team(32, ALL, running=0.1)[1:], {}, []),
        (0.95, team(32, ALL, running=1.0)[1:], {}, []),
        (0.1, team(32, ALL, running=0.9)[1:], {"python_threads": [2]}, []),
        (0.1, team(32, ALL, running=0.9, name="tokio")[1:], {}, []),
    ],
    ids=["spinning", "sleeping", "working", "led by another thread", "another library's"],
)
def test_threads_that_spin_while_their_leader_sleeps(leader, others, facts, expected):
    threads = [Thread(1, 1, ALL, running=leader), *others]
    assert codes(window(threads, busy(ALL), inside=trainer(**facts))) == expected


def test_findings_come_largest_first_with_their_time():
    loader = Loader("t.py:9", "Images", batches=100, waiting=2.0)
    seen = window([], {}, inside=trainer(gc=4.0, data=2.0, waiting=2.0, loader_times=[loader]))
    titles = [line for line in draw_findings(diagnose(seen), seen.span, "") if "at stake" in line]
    assert [line.partition("up to ")[2][:10] for line in titles] == ["4.0 s, 40%", "2.0 s, 20%"]


@pytest.mark.parametrize(
    ("loader", "options", "fix", "advice"),
    [
        ({"suits_auto": True}, None, "num_workers=9)", "--num-workers auto"),
        ({"suits_auto": True}, {"num_workers": "auto"}, "cpuenv check", "already looks"),
        ({"suits_auto": True, "workers": 2}, {"num_workers": "2"}, "--num-workers 20", "seeds"),
        ({"obstacle": "it holds a file"}, None, "num_workers=9)", "holds a file"),
        ({"is_stream": True, "shards": 4}, None, "num_workers=4)", "order changes"),
        ({"is_stream": True, "shards": 2, "workers": 2}, None, "cpuenv check", "2 shards"),
        ({"is_stream": True, "divides_itself": True}, None, "num_workers=9)", "order changes"),
        ({"is_stream": True, "workers": 1}, None, "get_worker_info()", "every item"),
    ],
)
def test_a_slow_loaders_fix_suits_it(loader, options, fix, advice):
    times = [Loader(batches=100, waiting=9.0, **loader)]
    seen = window([], {}, {"options": options}, inside=trainer(waiting=9.0, loader_times=times))
    [finding] = diagnose(seen)
    assert fix in finding.fix
    assert advice in finding.advice
    assert ("auto" in finding.advice) == ("auto" in advice)


@pytest.mark.parametrize(
    ("name", "stall", "is_hung"),
    [
        ("pt_data_worker", Stall(2, "deadlock", is_awaited=True), True),
        ("pt_data_worker", Stall(5, "lock", is_awaited=True), False),
        ("pt_data_worker", Stall(11, "lock", is_awaited=True), True),
        ("pt_data_worker", Stall(60, "other", is_awaited=True), False),
        ("pt_data_worker", Stall(121, "other", is_awaited=True), True),
        ("python", Stall(999, "lock", is_awaited=True), False),  # a pool's idle worker
        ("python", Stall(2, "deadlock"), False),
        ("python", Stall(2, "deadlock", is_awaited=True), True),
    ],
)
def test_which_stall_is_a_hang(name, stall, is_hung):
    seen = window([], {}, {"name": name, "is_worker": True}, stalls={1: stall})
    assert codes(seen) == ["hung"] * is_hung


@pytest.mark.parametrize(
    ("later_looks", "seconds"),
    [
        ([], 5),
        ([(5.1, b"R"), (5.3, b"R"), (7, b"Z")], 5),  # killed, and seen as it exits
        ([(9, b"R")], 5),
        ([(5.1, b"R"), (6.5, b"R")], None),
        ([(5.1, b"R"), (5.2, b"S"), (6.5, b"S")], None),
        ([(5.1, b"R"), (5.2, b"S"), (8.2, b"S")], 3),
    ],
)
def test_a_stall_is_forgotten_only_if_the_process_lives_on(later_looks, seconds):
    stalls, pid, runs = Stalls(), os.getpid(), 0
    for now, state in [(0, b"S"), (5, b"S"), *later_looks]:
        runs += state == b"R"
        reading = Reading(pid, "", state, ALL, frozenset(), b"%d" % runs, Totals())
        stalls.update(now, {pid: reading}, {pid: 0})
    found = stalls.found.get(pid)
    assert (found and round(found.seconds)) == seconds


def test_a_glimpse_or_a_phase_is_no_crowd():
    crowd = window(team(124, ALL, running=0.25, queued=0.75), busy(ALL))
    calm = window(team(32, ALL, running=1.0), busy(ALL))
    assert codes(replace(crowd, is_running=False)) == ["oversubscribed"]
    assert codes(replace(crowd, is_running=False, seconds=0.4)) == []
    assert codes(replace(crowd, parts=[crowd, calm, calm])) == []


def test_what_is_said_of_a_crowd_can_be_followed():
    facts = {"crowded": 0.92, "queued": 0.15, "jobs": 1}
    [remark] = crowd_remarks(trainer(**facts, pools={"torch": 1}).values())
    assert "15% of its wall time" in remark
    assert "fewer threads" not in remark
    assert "stopped spinning for 7.0 s" in crowd_remarks(trainer(**facts, slept=7).values())[1]


def test_a_fix_keeps_a_jobs_claim_as_it_was_asked_for():
    late = {"name": "OMP_NUM_THREADS", "count": 1, "line": "t.py:2", "pools": {"openblas": 8}}
    facts = {"inside": trainer(late_settings=[late]), "run_flags": ("--trainers=4", "--claim")}
    [finding] = diagnose(window([], {}, {"options": {"cpu0": "use"}}, **facts))
    assert finding.fix.startswith("cpuenv run --trainers 4 --threads 1 --claim -- ")

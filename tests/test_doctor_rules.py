"""The rules, on windows that two cores cannot produce."""

import pytest

from cpuenv.cli.diagnosis import draw_job
from cpuenv.doctor.diagnose import diagnose
from cpuenv.doctor.samples import Cpu, Process, Thread, Throttling, Window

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

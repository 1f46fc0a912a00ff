import json
import os
import sys
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import CPU, cgroup1, cgroup2, files_for, machine_of, server, uniform_cores, write
from support import CAPTURES, MASK, needs, needs_captures, show

import cpuenv
from cpuenv.cpulist import format_list, parse_list, parse_mask
from cpuenv.topology import fallbacks
from cpuenv.topology.detect import read_machine
from cpuenv.topology.root import LiveRoot

NAMES = sorted(path.stem for path in CAPTURES.glob("*.json"))


@needs_captures
@pytest.mark.parametrize("name", NAMES)
def test_captured_machine_reads_as_its_answers_say(name, tmp_path):
    answers = json.loads((CAPTURES / f"{name}.json").read_text())
    del answers["source"]
    machine = cpuenv.detect(sysroot=CAPTURES / f"{name}.tar.xz")
    assert {key: getattr(machine, key) for key in answers} == answers
    assert machine.fast_cpus == answers.get("fast_cpus", machine.online)
    with tarfile.open(CAPTURES / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    assert cpuenv.detect(sysroot=tmp_path) == machine


@given(st.sets(st.integers(0, 300), min_size=1))
def test_lists_and_masks_round_trip(cpus):
    assert parse_list(format_list(cpus)) == sorted(cpus)
    digits = f"{sum(1 << cpu for cpu in cpus):080x}"
    assert parse_mask(",".join(digits[n : n + 8] for n in range(0, 80, 8))) == sorted(cpus)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        (cgroup2("/", {"": "100000 100000"}), 1),
        (
            cgroup2(
                "/u.slice/a.scope", {"/u.slice/a.scope": "max 100000", "/u.slice": "200000 100000"}
            ),
            2,
        ),
        (cgroup2("/a:b", {"/a:b": "400000 100000", "": "75000 50000"}), 1.5),
        (cgroup2("/", {"": ""}), None),
        (cgroup2("/", {"": "5 0"}), None),
        (cgroup2("/not/here", {"": "300000 100000"}), 3),
        (cgroup2("/other", {"": "300000 100000", "/other": "100000 100000"}, top="/pod"), 3),
        (cgroup2("/../up", {"": "300000 100000"}), 3),
        (cgroup2("/a b/c", {"/c": "100000 100000"}, top="/a\\040b"), 1),
        (cgroup1(765000), 7.65),
        (cgroup1(-1), None),
        ({"sys/fs/cgroup/cpu.max": "200000 100000"}, 2),
    ],
)
def test_quota_is_the_least_over_visible_ancestors(files, quota):
    assert machine_of(server(1, 8, 1) | files).quota == quota


def test_later_mount_hides_an_earlier_one():
    files = cgroup2("/pod/a", {"/a": "100000 100000"}, top="/pod")
    hidden = "9 1 0:2 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
    files["proc/self/mountinfo"] = hidden + files["proc/self/mountinfo"]
    assert machine_of(server(1, 8, 1) | files).quota == 1


def test_mask_wins_over_lxc_files():
    machine = machine_of({f"{CPU}/online": "0", "proc/self/status": "Cpus_allowed_list:\t24"})
    assert machine.allowed == [24]
    assert [24] in machine.cores


def test_hot_plug_slots_in_a_captured_mask_are_no_cpus():
    files = server(1, 4, 1, mask=range(240)) | {f"{CPU}/possible": "0-239"}
    assert machine_of(files).allowed == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cpuinfo", ["", "processor: {}\nphysical id: 0\ncore id: 0\nsiblings: 8\ncpu cores: 8\n\n"]
)
def test_sandbox_without_topology_files(cpuinfo):
    files = {f"{CPU}/online": "0-7", "proc/cpuinfo": "".join(map(cpuinfo.format, range(8)))}
    assert machine_of(files).cores == [[cpu] for cpu in range(8)]


def test_some_cores_have_two_threads():
    machine = machine_of(files_for(uniform_cores(6, 2) + [[cpu] for cpu in range(12, 22)]))
    assert (len(machine.online), len(machine.cores), machine.hyperthreading) == (22, 16, True)


@pytest.mark.parametrize("split", [False, True])
def test_twelve_nodes_in_either_numbering(split):
    machine = machine_of(server(2, 12, 2, split, nodes=12))
    assert machine.node_ids == list(range(12))
    assert machine.cores == uniform_cores(24, 2, split)


@pytest.mark.parametrize(
    ("name", "speeds", "fast"),
    [
        ("cpufreq/cpuinfo_max_freq", [int(5e6 * 1.03**n) for n in range(8)], range(8)),
        ("cpufreq/cpuinfo_max_freq", [5100, 5000, *[3300] * 6], range(2)),
        ("cpufreq/cpuinfo_max_freq", [4800, 4800, *[3800] * 4, 2500, 2500], range(2)),
        ("cpu_capacity", [996, 1013] * 4, range(8)),
        ("cpu_capacity", [*[300] * 4, 800, 800, 800, 1024], range(4, 8)),
    ],
)
def test_fast_cores_need_a_gap_between_neighbours(name, speeds, fast):
    files = {f"{CPU}/cpu{cpu}/{name}": speed for cpu, speed in enumerate(speeds)}
    assert machine_of(server(1, 8, 1) | files).fast_cpus == list(fast)


def test_intel_names_its_fast_cores():
    files = server(1, 8, 1) | {
        "sys/devices/cpu_core/cpus": "0-2",
        "sys/devices/cpu_atom/cpus": "3-7",
    }
    assert machine_of(files).fast_cpus == [0, 1, 2]


def test_cpuinfo_alone():
    entry = "processor\t: {}\nphysical id\t: {}\ncore id\t\t: {}\nsiblings: 4\ncpu cores: 2\n\n"
    text = "".join(entry.format(cpu, cpu // 2 % 2, cpu % 2) for cpu in range(8))
    machine = machine_of({"proc/cpuinfo": text})
    assert machine.cores == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert machine.sockets == [[0, 1, 4, 5], [2, 3, 6, 7]]


class WithoutFiles(LiveRoot):
    def locate(self, path):
        raise FileNotFoundError(path)


def test_lscpu_alone_in_polish_with_gaps(tmp_path, monkeypatch):
    table = "# CPU,Core,Socket,Node\\n0,0,-,\\n1,0,-,\\n2,-,-,\\n3,1,-,\\n"
    script = f"#!/bin/sh\n[ \"$LC_ALL\" = C ] && printf '{table}' || echo 'Procesor: 4'"
    write(tmp_path, {"lscpu": script}).joinpath("lscpu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "pl_PL.UTF-8")
    monkeypatch.delattr(os, "sched_getaffinity")
    machine = read_machine(WithoutFiles())
    assert (machine.cores, machine.sockets) == ([[0, 1], [3]], [[0, 1, 3]])
    assert machine.numa_nodes == [[0, 1, 3]]


@needs("lscpu")
def test_real_lscpu_agrees_with_sysfs():
    machine = read_machine(WithoutFiles())
    assert (machine.source, machine.cores) == ("lscpu", cpuenv.detect().cores)


def test_psutil_alone(monkeypatch):
    monkeypatch.setenv("PATH", "")
    machine = read_machine(WithoutFiles())
    assert (machine.source, len(machine.online)) == ("psutil", os.cpu_count())


@pytest.mark.parametrize(
    ("logical", "physical", "cores"),
    [(4, 2, [[0, 1], [2, 3]]), (4, 3, [[0, 1], [2], [3]]), (2, None, [[0], [1]])],
)
def test_psutil_counts_off_linux(logical, physical, cores, monkeypatch):
    counts = {True: logical, False: physical}
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: counts[logical])
    monkeypatch.setattr(sys, "platform", "win32")
    assert fallbacks.from_psutil().cores == cores


def test_live_mask_is_the_kernels():
    assert show()["machine"]["allowed"] == MASK


def test_folder_links_do_not_leak_the_live_machine(tmp_path):
    write(tmp_path, server(1, 64, 1))
    (tmp_path / "proc").symlink_to("/proc")
    os.mkfifo(tmp_path / CPU / "isolated")
    assert cpuenv.detect(sysroot=tmp_path).allowed == list(range(64))

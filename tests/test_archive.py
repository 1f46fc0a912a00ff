import gzip
import io
import socket
import tarfile

import pytest
import support
from machines import cgroup2, root_of, server
from support import PROJECT, assert_refused, show

import cpuenv
from cpuenv.topology.capture import write_capture
from cpuenv.topology.detect import read_machine


def contents(path):
    with tarfile.open(path) as archive:
        return b"".join(m.name.encode() + archive.extractfile(m).read() for m in archive)


def archive_of(path, *entries):
    with tarfile.open(path, "w") as archive:
        for name, data, link in entries:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            if link:
                entry.type, entry.linkname = tarfile.SYMTYPE, link
            archive.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["m.tar.gz", "m.tar.xz", "m.tar", "plain name"])
def test_capture_replays_this_machine(name, tmp_path):
    support.cpuenv("capture", tmp_path / name)
    assert show("--sysroot", tmp_path / name)["machine"] == show()["machine"]
    assert socket.gethostname().encode() not in contents(tmp_path / name).split()


def test_capture_keeps_limits_but_no_names(tmp_path):
    files = server(2, 4, 2, mask=range(2, 12)) | cgroup2("/lxc/secret", {"/lxc": "250000 100000"})
    files["proc/cpuinfo"] = "processor: 0\nSerial\t: secret\nprocessor 0: identification = secret"
    files["proc/self/mountinfo"] += "\n5 1 0:5 / /home rw - nfs secret:/home rw"
    write_capture(root_of(files), str(tmp_path / "m.tgz"))
    assert cpuenv.detect(sysroot=tmp_path / "m.tgz") == read_machine(root_of(files))
    assert b"secret" not in contents(tmp_path / "m.tgz")


def test_stored_version_1_archive_opens():
    machine = cpuenv.detect(sysroot=PROJECT / "tests/data/capture-v1.tar.gz")
    assert machine.cores == [[cpu, cpu + 8] for cpu in range(8)]
    assert machine.numa_nodes == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]
    assert (machine.allowed, machine.quota) == (list(range(2, 14)), 2.5)


@pytest.mark.parametrize(
    ("entry", "words", "status"),
    [
        (("../evil", b"x", ""), "outside", 1),
        (("/etc/evil", b"x", ""), "outside", 1),
        (("proc", b"", "/proc"), "outside", 1),
        (("sys/a", b"", "../../etc"), "outside", 1),
        (("cpuenv-capture.json", b'{"version": 2}', ""), "upgrade", 1),
        (("cpuenv-capture.json", b"[]", ""), "damaged", 1),
        (("sys/devices/system/cpu/online", b"0-99999999999", ""), "limit", 2),
        (("sys", b"", "sys"), "no CPU", 2),
    ],
)
def test_bad_archive_is_refused(entry, words, status, tmp_path):
    path = archive_of(tmp_path / "m.tar", entry)
    assert_refused(support.cpuenv("show", "--sysroot", path, status=status), words)


@pytest.mark.parametrize("name", ["m.tar", "m.tar.gz", "m.tar.xz"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.5])
def test_cut_archive_is_refused(name, kept, tmp_path):
    path = tmp_path / name
    write_capture(root_of(server(2, 4, 2)), str(path))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    assert_refused(support.cpuenv("show", "--sysroot", path, status=1), "damaged")


def test_huge_archive_is_refused_by_its_header(tmp_path):
    entry = tarfile.TarInfo("proc/cpuinfo")
    entry.size = 300 << 20
    (tmp_path / "m.tgz").write_bytes(gzip.compress(entry.tobuf()))
    assert_refused(support.cpuenv("show", "--sysroot", tmp_path / "m.tgz", status=2), "256 MiB")

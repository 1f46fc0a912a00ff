import gzip
import io
import socket
import tarfile

import pytest
import support
from machines import cgroup2, root_of, server, write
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


def packed(path, entries):
    with gzip.open(path, "wb", compresslevel=1) as file:
        for name, size, count in entries:
            entry = tarfile.TarInfo(name)
            entry.size = size
            file.write((entry.tobuf() + bytes(size + -size % 512)) * count)
        file.write(bytes(1024))
    return path


@pytest.mark.parametrize(
    ("entries", "words"),
    [([("proc/cpuinfo", 250 << 20, 1)], "32 MiB a file"), ([("empty", 0, 540_000)], "300,000")],
)
def test_limits_are_named_under_a_memory_cap(entries, words, tmp_path):
    capped = ["sh", "-c", 'ulimit -v 400000; exec "$@"', "-", support.CPUENV]
    path = packed(tmp_path / "m.tgz", entries)
    assert_refused(support.run(*capped, "show", "--sysroot", path, status=2), words)


def test_a_deeply_nested_manifest_is_refused(tmp_path):
    path = archive_of(tmp_path / "m.tar", ("cpuenv-capture.json", b"[" * 200_000, ""))
    assert_refused(support.cpuenv("show", "--sysroot", path, status=1), "damaged")


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("beside", ["README", "._m", "__MACOSX/._m"])
def test_one_folder_with_something_beside_it(form, beside, tmp_path):
    folder = "é" * 40  # too long for a plain header
    write(tmp_path / "all", {beside: "x"})
    write(tmp_path / "all" / folder, server(2, 2, 2))
    with tarfile.open(tmp_path / "m.tar", "w", format=form) as archive:
        archive.add(tmp_path / "all", ".")
    assert cpuenv.detect(sysroot=tmp_path / "m.tar") == read_machine(root_of(server(2, 2, 2)))


def test_the_root_folder_is_this_machine():
    under = ["taskset", "-c", support.MASK[-1], support.CPUENV, "show", "--json", "--sysroot", "/"]
    assert (
        support.json_lines(support.run(*under).stdout)[0]["machine"]["allowed"] == support.MASK[-1:]
    )


def test_too_many_slices_for_json_are_refused(tmp_path):
    write(tmp_path, {"sys/devices/system/cpu/online": "0-3999"})
    words = "show", "--json", "--trainers", 65536, "--sysroot", tmp_path
    assert_refused(support.cpuenv(*words, status=2), "limit")

import os
import shlex
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import machine_of, plan_of, root_of, server, with_gpus, write
from support import CAPTURES, CPUENV, json_lines, needs_captures, python, run, show

import cpuenv
from cpuenv.job import setup
from cpuenv.topology.capture import write_capture


def nodes_of(files, visible, trainers, **environ):
    plan = plan_of(files, {"CUDA_VISIBLE_DEVICES": visible, **environ}, trainers=trainers)
    ordinary = plan_of(files, {"CUDA_VISIBLE_DEVICES": ""}, trainers=trainers)
    assert (plan.threads, sorted(plan.slices)) == (ordinary.threads, ordinary.slices)
    return [cpus[0] // 8 for cpus in plan.slices], " ".join(plan.notes)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("3,6,5,4,0", [0, 1, 1, 0]),
        ("GPU-7a, GPU-0,GPU-6,1", [1, 0, 1, 0]),
        ("7,6,-1,0", [1, 1, 0, 0]),
        ("7,7,6,5", [0, 0, 1, 1]),
        ("7", [0, 0, 1, 1]),
    ],
)
def test_ranks_sit_beside_their_gpus(visible, expected):
    nodes, notes = nodes_of(with_gpus([0] * 4 + [1] * 4), visible, 4)
    assert nodes == expected
    assert ("rank 3 is remote" in notes) == (visible == "3,6,5,4,0")


@pytest.mark.parametrize(
    "files",
    [
        server(2, 8, 1, mask=range(8)),
        server(1, 8, 1) | {"sys/devices/system/node/node1/cpulist": ""},
    ],
)
def test_a_gpu_without_allowed_cpus_gets_an_ordinary_slice(files):
    nodes, notes = nodes_of(with_gpus([1], files), "0", 2)
    assert nodes == [0, 0]
    assert "no allowed CPU" in notes


def test_unlike_gpus_need_pci_order():
    files = with_gpus([1, 0], models=["0x1", "0x2"])
    assert nodes_of(files, "0,1", 2)[0] == [0, 1]
    assert nodes_of(files, "0,1", 2, CUDA_DEVICE_ORDER="PCI_BUS_ID")[0] == [1, 0]


def test_capture_keeps_gpus_without_their_uuids(tmp_path):
    write_capture(root_of(with_gpus([1, 0])), str(tmp_path / "m.tar"))
    assert cpuenv.plan(trainers=2, sysroot=tmp_path / "m.tar").slices[0] == list(range(8, 16))
    assert b"GPU-" not in (tmp_path / "m.tar").read_bytes()


@needs_captures
@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]])
def test_six_ranks_on_a_captured_gpu_server(order):
    env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, order))}
    shown = show("--sysroot", CAPTURES / "nvidiagpunumanodes.tar.xz", "--trainers", 6, env=env)
    for gpu, cpus in zip(order, shown["plan"]["slices"], strict=True):
        assert set(cpus) <= set(shown["machine"]["numa_nodes"][gpu // 3])


DGX = with_gpus([3, 3, 1, 1, 7, 7, 5, 5], server(2, 64, 2, split=True, nodes=8))


def planned(files, environ, **options):
    """Through all that `plan` reads, but without writing the files."""
    with (
        mock.patch.dict(os.environ, environ),
        mock.patch.object(setup, "open_root", lambda _: root_of(files)),
    ):
        return cpuenv.plan(sysroot="here", **options)


def sockets_of(files, plan):
    sockets = machine_of(files).sockets
    return [[n for n, socket in enumerate(sockets) if set(socket) & set(s)] for s in plan.slices]


def test_distance_counts_by_socket_too():
    files = with_gpus([3, 7], server(2, 16, 2, nodes=8))
    assert sockets_of(files, planned(files, {"CUDA_VISIBLE_DEVICES": "1,0"}, trainers=2)) == [
        [1],
        [0],
    ]
    three = planned(with_gpus([3, 7, 7], files), {"CUDA_VISIBLE_DEVICES": "1,0,2"}, trainers=2)
    assert sockets_of(files, three) == [[1], [0]]


def test_four_ranks_on_one_socket_of_a_dgx():
    environ = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    plan, off = planned(DGX, environ, trainers=4), planned(DGX, environ, trainers=4, gpus="off")
    assert (sockets_of(DGX, plan), plan.threads, off.threads) == ([[1]] * 4, 32, 63)
    assert off == planned(server(2, 64, 2, split=True, nodes=8), {}, trainers=4, gpus="near")
    for cpus, gpu in zip(plan.slices, machine_of(DGX).gpus[4:], strict=True):
        assert len(set(cpus) & set(gpu.cpus)) == 16
    assert "from 63 to 32 threads (--gpus off" in " ".join(plan.notes)


def test_a_lone_trainer_moves_only_when_asked():
    environ = {"CUDA_VISIBLE_DEVICES": "5"}
    plan, near = planned(DGX, environ), planned(DGX, environ, gpus="near")
    assert (plan.threads, "--gpus near" in " ".join(plan.notes)) == (255, True)
    assert (near.cpus, near.threads) == (machine_of(DGX).sockets[1], 128)
    assert "--gpus near" not in " ".join(planned(DGX, {}).notes)


@needs_captures
def test_a_rank_that_sees_its_own_gpu():
    flags = "--sysroot", CAPTURES / "nvidiagpunumanodes.tar.xz", "--trainers", 6, "--rank", 0
    plan = show(*flags, env={"CUDA_VISIBLE_DEVICES": "4"})["plan"]
    assert set(plan["slices"][0]) <= set(range(88, 104))
    assert "assumes one GPU a rank" in " ".join(plan["notes"])


FOUR = with_gpus([0, 0, 1, 1])
KFD = {
    f"sys/class/kfd/kfd/topology/nodes/{node}/properties": f"simd_count {440 * bool(bus)}\n"
    f"location_id {bus << 8}\ndomain 0\ndrm_render_minor {126 + node}\nunique_id {0xABC0 + node}"
    for node, bus in enumerate([0, 0, 3, 4, 1, 2])
}
AMD = KFD | {
    path: "0x1002" if text == "0x10de" else text
    for path, text in FOUR.items()
    if "nvidia" not in path
}
NO_MINORS = {path: text for path, text in FOUR.items() if "nvidia" not in path}
JOBS_GPUS = [
    (FOUR, "CUDA_VISIBLE_DEVICES=0,1 SLURM_STEP_GPUS=2,3", [[1], [1]]),
    (FOUR, "CUDA_VISIBLE_DEVICES=0,1 SLURM_JOB_GPUS=1,2", [[0], [1]]),
    (FOUR, "CUDA_VISIBLE_DEVICES=3,2 SLURM_STEP_GPUS=2,3", [[1], [1]]),
    (FOUR | {"dev/nvidia2": "", "dev/nvidia3": "", "dev/nvidiactl": ""}, "", [[1], [1]]),
    (FOUR | {"dev/nvidia0": "", "dev/nvidia3": ""}, "CUDA_VISIBLE_DEVICES=1,0", [[1], [0]]),
    (AMD, "ROCR_VISIBLE_DEVICES=0,1", [[1], [1]]),
    (AMD, "ROCR_VISIBLE_DEVICES=3,2,1 HIP_VISIBLE_DEVICES=2,0", [[1], [0]]),
    (AMD, "CUDA_VISIBLE_DEVICES=2,3", [[0], [0]]),
    (AMD | {"dev/dri/renderD128": "", "dev/dri/renderD129": ""}, "", [[1], [1]]),
]


@pytest.mark.parametrize(("files", "variables", "sockets"), JOBS_GPUS)
def test_which_gpus_are_the_jobs_here_and_in_a_capture(files, variables, sockets, tmp_path):
    environ = dict(word.split("=") for word in variables.split())
    plan = planned(files, environ, trainers=2)
    assert sockets_of(files, plan) == sockets
    write_capture(root_of(files), str(tmp_path / "m.tar"))
    with mock.patch.dict(os.environ, environ):
        assert cpuenv.plan(trainers=2, sysroot=tmp_path / "m.tar") == plan
    assert b"unique_id" not in (tmp_path / "m.tar").read_bytes()


def test_amds_uuids():
    environ = {"ROCR_VISIBLE_DEVICES": "GPU-000000000000ABC2,GPU-000000000000abc3"}
    assert sockets_of(AMD, planned(AMD, environ, trainers=2)) == [[1], [1]]


@pytest.mark.parametrize(
    ("files", "environ"),
    [
        (NO_MINORS | {"dev/nvidia2": "", "dev/nvidia3": ""}, {}),
        (FOUR, {"CUDA_VISIBLE_DEVICES": "MIG-1,MIG-2"}),
        (FOUR, {"CUDA_VISIBLE_DEVICES": "2,1", "SLURM_STEP_GPUS": "1,2,3"}),
    ],
)
def test_an_order_that_cannot_be_known_is_not_guessed(files, environ):
    plan = planned(files, environ, trainers=2, gpus="near")
    assert plan == planned(files, environ, trainers=2, gpus="off")
    assert "GPU locality is skipped" in " ".join(plan.notes)


@pytest.mark.parametrize("gpus", ["auto", "near"])
def test_ranks_that_share_their_launchers_one_gpu_get_different_cpus(gpus, tmp_path):
    rank = shlex.join(
        [CPUENV, "show", "--json", "--gpus", gpus, "--sysroot", str(write(tmp_path, FOUR))]
    )
    launcher = f"for r in 0 1 2 3; do LOCAL_RANK=$r LOCAL_WORLD_SIZE=4 {rank}; done; true"
    shown = json_lines(run("sh", "-c", launcher, env={"CUDA_VISIBLE_DEVICES": "3"}).stdout)
    cpus = [cpu for rank, each in enumerate(shown) for cpu in each["plan"]["slices"][rank]]
    assert sorted(cpus) == list(range(8 if gpus == "near" else 1, 16))


def test_show_marks_each_gpu(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "3,0"}
    lines = run(CPUENV, "show", "--trainers", 2, "--sysroot", write(tmp_path, FOUR), env=env).stdout
    marks = [line.partition(": ")[2] for line in lines.splitlines() if line.startswith("  GPU 0")]
    assert marks == ["rank 1, same node", *["not known to be this job's"] * 2, "rank 0, same node"]


@st.composite
def gpu_servers(draw):
    sockets, nodes = draw(st.integers(1, 4)), draw(st.integers(1, 8))
    cores, threads = nodes * draw(st.integers(1, 3)), draw(st.integers(1, 2))
    cpus = range(sockets * cores * threads)
    mask = draw(st.none() | st.lists(st.sampled_from(cpus), min_size=1, unique=True).map(sorted))
    files = server(sockets, cores, threads, draw(st.booleans()), nodes=sockets * nodes, mask=mask)
    homes = draw(st.lists(st.integers(0, sockets * nodes - 1), min_size=1, max_size=16))
    order = draw(st.permutations(range(len(homes))))
    return with_gpus(homes, files), order[: draw(st.integers(1, len(homes)))]


@settings(max_examples=150)
@given(
    gpu_servers(),
    st.sampled_from(["auto", "near"]),
    st.sampled_from(["logical", "physical"]),
    st.integers(-1, 2),
)
def test_any_server(server_, gpus, cores, more):
    (files, order), machine = server_, machine_of(server_[0])
    trainers, environ = (
        max(1, len(order) + more),
        {"CUDA_VISIBLE_DEVICES": ",".join(map(str, order))},
    )
    options = {"trainers": trainers, "gpus": gpus, "cores": cores}
    plan = planned(files, environ, **options)
    used = [cpu for cpus in plan.slices for cpu in cpus]
    assert set(used) <= set(machine.allowed)
    if trainers > len(machine.allowed) or not machine.gpus:
        return
    assert len(set(used)) == len(used)
    assert plan.threads <= min(map(len, plan.slices))
    if gpus == "auto" and (trainers != len(order) or trainers == 1):
        assert plan.threads == planned(files, environ, **options | {"gpus": "off"}).threads
    elif trainers > 1:
        for socket in map(set, machine.sockets):
            wishing = [
                r for r in range(trainers) if machine.gpus[order[r % len(order)]].cpus[0] in socket
            ]
            at_home = sum(socket.issuperset(plan.slices[rank]) for rank in wishing)
            assert at_home == min(len(wishing), len(socket.intersection(machine.allowed)))
    if len(order) > 1:
        assert planned(files, environ, rank=trainers - 1, **options).slices == plan.slices
    if 1 < trainers <= len(order) and len(machine.gpus) <= len(machine.allowed):
        apart = [
            planned(files, {"CUDA_VISIBLE_DEVICES": str(order[rank])}, rank=rank, **options)
            for rank in range(trainers)
        ]
        used = [cpu for rank, each in enumerate(apart) for cpu in each.slices[rank]]
        assert (len(set(used)), len({each.threads for each in apart})) == (len(used), 1)


@pytest.mark.parametrize(
    ("files", "options", "hint"),
    [
        (server(1, 8, 2), {}, "--threads auto"),
        (server(1, 8, 2), {"trainers": 2}, None),
        (server(1, 8, 2), {"cores": "physical"}, None),
        (server(1, 8, 1), {}, None),
        (server(1, 8, 2) | {"sys/devices/cpu_core/cpus": "0-7"}, {}, "--cores fast"),
    ],
)
def test_one_line_names_the_faster_flag(files, options, hint):
    hints = [note for note in plan_of(files, **options).notes if "likely faster" in note]
    assert [hint in note for note in hints] == [True] * bool(hint)


def test_a_note_where_the_default_can_overflow_openblas():
    assert "buffer table" in " ".join(plan_of(server(2, 86, 2)).notes)
    assert "buffer table" not in " ".join(plan_of(server(2, 32, 2)).notes)


def test_fast_cores_on_simulated_apple_silicon(tmp_path):
    (tmp_path / "sysctl").write_text('#!/bin/sh\n[ "$2" = hw.perflevel0.logicalcpu ] && echo 4')
    (tmp_path / "sysctl").chmod(0o755)
    code = """
        import cpuenv, os, psutil, subprocess, sys
        from cpuenv.topology.root import LiveRoot
        del os.sched_getaffinity, os.sched_setaffinity
        sys.platform, psutil.cpu_count = "darwin", lambda logical=True: 8
        LiveRoot.locate = lambda self, path: "/nonexistent"
        print(cpuenv.plan().threads, cpuenv.plan(cores="fast").threads)
    """
    assert python(code, env={"PATH": str(tmp_path)}).stdout == "8 4\n"

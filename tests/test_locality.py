import pytest
from machines import plan_of, root_of, server
from support import CAPTURES, needs_captures, show

import cpuenv
from cpuenv.topology.capture import write_capture


def with_gpus(nodes, files=None, models=()):
    files = files or server(2, 8, 1)
    for index, node in enumerate(nodes):
        address = f"0000:{index + 1:02x}:00.0"
        facts = {"vendor": "0x10de", "class": "0x030200", "numa_node": node}
        facts["device"] = models[index] if models else "0x20b0"
        files |= {f"sys/bus/pci/devices/{address}/{name}": text for name, text in facts.items()}
        files[f"proc/driver/nvidia/gpus/{address}/information"] = f"GPU UUID: \t GPU-{index}abc"
    return files


def nodes_of(files, visible, trainers, **environ):
    plan = plan_of(files, {"CUDA_VISIBLE_DEVICES": visible, **environ}, trainers=trainers)
    ordinary = plan_of(files, {"CUDA_VISIBLE_DEVICES": ""}, trainers=trainers)
    assert (plan.threads, sorted(plan.slices)) == (ordinary.threads, ordinary.slices)
    return [cpus[0] // 8 for cpus in plan.slices], " ".join(plan.notes)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("3,6,5,4", [0, 1, 1, 0]),
        ("GPU-7a, GPU-0,GPU-6,1", [1, 0, 1, 0]),
        ("7,6,-1,0", [1, 1, 0, 0]),
        ("7,7,6,5", [0, 0, 1, 1]),
        ("7", [0, 0, 1, 1]),
    ],
)
def test_ranks_sit_beside_their_gpus(visible, expected):
    nodes, notes = nodes_of(with_gpus([0] * 4 + [1] * 4), visible, 4)
    assert nodes == expected
    assert ("rank 3 is remote" in notes) == (visible == "3,6,5,4")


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

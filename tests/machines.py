"""Generated machines, as files or as Machine records."""

from cpuenv.cpulist import format_list
from cpuenv.libraries.catalog import VARIABLES
from cpuenv.policy.allocator import Software
from cpuenv.policy.notes import Notes
from cpuenv.policy.planner import make_plan
from cpuenv.policy.request import Request
from cpuenv.topology.archive import ArchiveRoot
from cpuenv.topology.detect import read_machine

CPU = "sys/devices/system/cpu"


def uniform_cores(count, threads, split=False):
    if split:
        return [[core + thread * count for thread in range(threads)] for core in range(count)]
    return [list(range(core * threads, (core + 1) * threads)) for core in range(count)]


def chunks(cores, parts):
    size = len(cores) // parts
    return [
        sorted(c for core in cores[n * size : (n + 1) * size] for c in core) for n in range(parts)
    ]


def files_for(cores, sockets=1, nodes=None, l3_groups=None, mask=None):
    online = sorted(cpu for core in cores for cpu in core)
    files = {f"{CPU}/online": format_list(online)}
    for name, groups in {
        "topology/thread_siblings_list": cores,
        "topology/core_siblings_list": chunks(cores, sockets),
        "cache/index3/shared_cpu_list": chunks(cores, l3_groups or nodes or sockets),
    }.items():
        for group in groups:
            files |= dict.fromkeys((f"{CPU}/cpu{cpu}/{name}" for cpu in group), format_list(group))
    files |= {f"{CPU}/cpu{cpu}/cache/index3/level": "3" for cpu in online}
    for node, cpus in enumerate(chunks(cores, nodes or sockets)):
        files[f"sys/devices/system/node/node{node}/cpulist"] = format_list(cpus)
    if mask is not None:
        files["proc/self/status"] = f"Name:\tx\nCpus_allowed_list:\t{format_list(mask)}"
    return files


def server(sockets, cores, threads, split=False, **options):
    return files_for(uniform_cores(sockets * cores, threads, split), sockets, **options)


def cgroup2(group, limits, top="/"):
    return {
        "proc/self/cgroup": f"0::{group}",
        "proc/self/mountinfo": f"30 1 0:2 {top} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        **{f"sys/fs/cgroup{folder}/cpu.max": limit for folder, limit in limits.items()},
    }


def cgroup1(quota):
    folder = "sys/fs/cgroup/cpu,cpuacct"
    return {
        "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/ab\n0::/",
        "proc/self/mountinfo": "2 1 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
        "3 1 0:3 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"4 1 0:4 /docker/ab /{folder} rw - cgroup cgroup rw,cpu,cpuacct",
        f"{folder}/cpu.cfs_quota_us": str(quota),
        f"{folder}/cpu.cfs_period_us": "100000",
    }


def root_of(files):
    return ArchiveRoot({path: f"{text}\n".encode() for path, text in files.items()}, {})


def machine_of(files):
    return read_machine(root_of(files))


def plan_for(machine, environ=None, pins=True, **options):
    request = Request(**options)
    return make_plan(machine, request, environ or {}, VARIABLES, Software(), Notes(), pins=pins)


def plan_of(files, environ=None, pins=True, **options):
    return plan_for(machine_of(files), environ, pins, **options)


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{text}\n")
    return folder


def with_gpus(nodes, files=None, models=()):
    files = files or server(2, 8, 1)
    for index, node in enumerate(nodes):
        address = f"0000:{index + 1:02x}:00.0"
        facts = {"vendor": "0x10de", "class": "0x030200", "numa_node": node}
        facts["device"] = models[index] if models else "0x20b0"
        files |= {f"sys/bus/pci/devices/{address}/{name}": text for name, text in facts.items()}
        files[f"proc/driver/nvidia/gpus/{address}/information"] = (
            f"GPU UUID: \t GPU-{index}abc\nDevice Minor: \t {index}"
        )
    return files

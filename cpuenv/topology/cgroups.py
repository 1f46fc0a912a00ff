"""A process's CPU quota and cpuset, under cgroup v1, v2 or a mix."""

from __future__ import annotations

from ..record import Record
from ..text import whole_number
from .root import Root

CPUSET_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus", "cpus")
USUAL_MOUNT = "sys/fs/cgroup"


class Mount(Record):
    point: str
    top_group: str
    """The group that the mount point shows."""
    controllers: list[str] | None
    """None for cgroup v2."""


def unescape(field: str) -> str:
    for code, letter in ("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\"):
        field = field.replace(code, letter)
    return field


def read_mounts(root: Root) -> list[Mount]:
    rows = []
    for line in (root.text("proc/self/mountinfo") or "").split("\n"):
        front, back = (part.split(" ") for part in line.partition(" - ")[::2])
        if len(front) >= 5 and len(back) >= 3:
            rows.append((front[4], front[3], back[0], back[2]))
    if not rows:
        lines = (line.split() for line in (root.text("proc/mounts") or "").split("\n"))
        rows = [(fields[1], "/", fields[2], fields[3]) for fields in lines if len(fields) >= 4]
    mounts = {}  # a later mount hides an earlier one at the same point
    for point, top_group, kind, options in rows:
        if kind in ("cgroup", "cgroup2", "cpuset"):
            mounts[point] = Mount(
                point=unescape(point).strip("/"),
                top_group=unescape(top_group),
                controllers=None if kind == "cgroup2" else [kind, *options.split(",")],
            )
    return list(mounts.values())


def memberships(root: Root, process: str) -> dict[str, str]:
    """Map each v1 controller, and "" for v2, to the process's group."""
    groups = {}
    for line in (root.text(f"proc/{process}/cgroup") or "").split("\n"):
        fields = line.split(":", 2)
        if len(fields) == 3:
            groups.update(dict.fromkeys(fields[1].split(","), fields[2]))
    return groups


def group_folders(root: Root, controller: str, process: str = "self") -> list[str]:
    """Return the folders of the process's group and its visible ancestors, innermost first."""
    groups, mounts = memberships(root, process), read_mounts(root)
    candidates = [mount for mount in mounts if controller in (mount.controllers or ())]
    is_v1 = bool(candidates) or controller in groups
    if not is_v1:
        candidates = [mount for mount in mounts if mount.controllers is None]
    group = groups.get(controller if is_v1 else "")
    if group is None and controller == "cpuset":
        group = root.text(f"proc/{process}/cpuset")
    if not mounts:
        names = [name for name in root.names(USUAL_MOUNT) if controller in name.split(",")]
        point = f"{USUAL_MOUNT}/{min(names)}" if names else USUAL_MOUNT
        candidates = [Mount(point=point, top_group="/", controllers=None)]
    chains = [folders_under(root, mount, group or "/", process) for mount in candidates]
    return max(chains, key=len, default=[])


def folders_under(root: Root, mount: Mount, group: str, process: str) -> list[str]:
    top, parts = ([part for part in path.split("/") if part] for path in (mount.top_group, group))
    if parts[: len(top)] == top and ".." not in parts[len(top) :]:
        parts = parts[len(top) :]
    elif set(top) == {".."} and root.live:
        parts = find_own_group(root, mount.point, len(top), parts, process)
    else:
        parts = []
    return ["/".join([mount.point, *parts[:depth]]) for depth in range(len(parts), -1, -1)]


def find_own_group(root: Root, point: str, depth: int, tail: list[str], process: str) -> list[str]:
    """In a cgroup namespace without a remount, the first `depth` names are hidden: search."""
    pid = (root.text(f"proc/{process}/stat") or "").partition(" ")[0]
    paths: list[list[str]] = [[]]
    for _ in range(depth):
        paths = [[*path, name] for path in paths for name in root.names("/".join([point, *path]))]
    for path in paths:
        if pid in (root.text("/".join([point, *path, *tail, "cgroup.procs"])) or "").split():
            return path + tail
    return []


def own_quota(root: Root, folder: str) -> float | None:
    fields = (root.text(f"{folder}/cpu.max") or "").split() or [
        root.text(f"{folder}/cpu.cfs_quota_us") or "",
        root.text(f"{folder}/cpu.cfs_period_us") or "",
    ]
    quota, period = map(whole_number, [*fields, "100000"][:2])
    return quota / period if quota and period else None


def read_quota(root: Root, process: str = "self") -> float | None:
    quotas = (own_quota(root, folder) for folder in group_folders(root, "cpu", process))
    return min(filter(None, quotas), default=None)


def read_cpuset(
    root: Root, process: str = "self", online: list[int] | None = None
) -> list[int] | None:
    for folder in group_folders(root, "cpuset", process):
        lists = [cpus for name in CPUSET_FILES if (cpus := root.cpus(f"{folder}/{name}"))]
        if lists:
            # The kernel keeps the effective list within the online CPUs. One that is not was
            # captured at another time, and the configured list is then the better witness.
            is_stale = online is not None and not set(online).issuperset(lists[0])
            return lists[-1] if is_stale else lists[0]
    return None

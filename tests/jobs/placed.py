"""A trainer that reports where its threads and children land. Usage: PROBE [WHAT...]"""

import ctypes
import json
import os
import sys

PROBE = sys.argv[1]


def mask():
    return sorted(os.sched_getaffinity(0))


def parse(text):
    return [list(map(int, cpus.split())) for cpus in text.decode().strip().split(";")[:-1]]


def team():
    probe = ctypes.CDLL(f"{PROBE}.so")
    probe.team.restype = ctypes.c_char_p
    return parse(probe.team())


def send_team(pipe):
    pipe.send([mask(), *team(), mask()])


def worker(method):
    import multiprocessing

    context = multiprocessing.get_context(method)
    receiving, sending = context.Pipe()
    process = context.Process(target=send_team, args=(sending,))
    process.start()
    process.join()
    assert process.exitcode == 0
    return receiving.recv()


def children():
    import subprocess
    import threading

    later = []
    thread = threading.Thread(target=lambda: later.append(mask()))
    thread.start()
    thread.join()
    return {
        "thread": later,
        "spawned": worker("spawn"),
        "subprocess": parse(subprocess.check_output([PROBE], env=dict(os.environ))),
    }


def main():
    wanted, seen = sys.argv[2:], {}
    if "late" in wanted:
        team()
    if "apply" in wanted:
        import cpuenv

        cpuenv.apply(trainers=4, rank=2)
    report = {"rank": os.environ.get("LOCAL_RANK"), "start": mask()}
    # libgomp cannot run a team again after a fork.
    fork_hangs = "omp" not in os.environ.get("LD_PRELOAD", "")
    if "children" in wanted and "late" not in wanted:
        seen["forked early"] = worker("fork")
    report["team"] = team()
    if "children" in wanted:
        if not fork_hangs:
            seen["forked"] = worker("fork")
        seen |= children()
    with open("/proc/self/numa_maps") as maps:
        report["memory"] = maps.readline().split()[1]
    os.write(1, json.dumps({**report, "children": seen, "main": mask()}).encode() + b"\n")


if __name__ == "__main__":
    main()

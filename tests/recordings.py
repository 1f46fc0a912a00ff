"""Samples of real jobs on an idle machine, for findings that depend on idle CPUs.

`python tests/recordings.py [NAME...]` records them again. It needs two idle CPUs.
"""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support import CPUENV, EXAMPLE, MASK

from cpuenv.doctor.observe import observe_pid
from cpuenv.doctor.samples import Cpu, Process, Thread, Window

FOLDER = Path(__file__).with_name("data") / "samples"
FAULTS = [sys.executable, str(Path(__file__).with_name("jobs") / "faults.py")]
TRAIN = [sys.executable, EXAMPLE, "--steps", "100000"]
JOBS = {
    "stacked": ["taskset", "-c", str(MASK[-1]), *FAULTS, "spinners"],
    "serial": [*FAULTS, "serial"],
    "loader": [*FAULTS, "loader"],
    "reading": [*FAULTS, "reading", "file"],
    "checkpoints": [*FAULTS, "checkpoints", "file"],
    "faults": [*FAULTS, "faults"],
    "matmul": ["env", "KMP_AFFINITY=compact", *FAULTS, "matmul", "1000"],
    "example": [CPUENV, "run", "-q", *TRAIN],
    "ddp": [CPUENV, "run", "-q", "--trainers", "2", "--spawn", *TRAIN],
}


def revive(fields, processes):
    def frozen(facts):
        return {name: tuple(v) if isinstance(v, list) else v for name, v in facts.items()}

    processes = processes or {int(n): Process(**frozen(p)) for n, p in fields["processes"].items()}
    return Window(
        **fields
        | {
            "threads": [Thread(**frozen(thread)) for thread in fields["threads"]],
            "processes": processes,
            "cpus": {int(n): Cpu(**cpu) for n, cpu in fields["cpus"].items()},
            "nodes": {int(n): cpus for n, cpus in fields["nodes"].items()},
            "parts": [revive(part, processes) for part in fields["parts"]],
        }
    )


def recorded(name):
    return revive(json.loads((FOLDER / f"{name}.json").read_text()), None)


def record(name):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        how = {"stdout": subprocess.PIPE, "cwd": folder, "env": env, "start_new_session": True}
        with subprocess.Popen(JOBS[name], **how) as job:
            next(line for line in job.stdout if b"rate" in line or b"step 50" in line)
            fields = dataclasses.asdict(observe_pid(job.pid, 3)[0])
            os.killpg(job.pid, signal.SIGKILL)
    for part in fields["parts"]:
        part["processes"] = {}
    for process in fields["processes"].values():  # keep no path
        process["command"] = list(map(os.path.basename, process["command"]))
        process["runtimes"] = {os.path.basename(p): n for p, n in process["runtimes"].items()}
    rounded = json.loads(json.dumps(fields), parse_float=lambda text: round(float(text), 3))
    (FOLDER / f"{name}.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for job_name in sys.argv[1:] or JOBS:
        record(job_name)

"""Measure doctor: what its fixes gain, how often it cries wolf, and what watching costs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from auto import steps_in_turns
from quota import inside, one_cpu_quota
from rivals import Unavailable

import cpuenv
from cpuenv.doctor.sampler import Sampler

PROJECT = Path(__file__).resolve().parents[2]
CPUENV = [sys.executable, "-m", "cpuenv"]
FAULTS = [sys.executable, str(PROJECT / "tests/jobs/faults.py")]
EXAMPLE = [sys.executable, str(PROJECT / "scripts/train_example.py"), "--steps", "1000000"]
HEALTHY = str(Path(__file__).with_name("healthy.py"))
ROUNDS, HEALTHY_RUNS = 3, 10
Job = subprocess.Popen[str]


@contextlib.contextmanager
def running(command: list[str], first_words: str = "rate") -> Iterator[Job]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        try:
            next(line for line in job.stdout or () if first_words in line)
            yield job
        finally:
            os.killpg(job.pid, signal.SIGKILL)


def findings(job: Job) -> dict[str, str]:
    done = subprocess.run([*CPUENV, "doctor", "--json", str(job.pid)], capture_output=True)
    return {each["code"]: each["fix"] for each in json.loads(done.stdout)["findings"]}


def rate(command: list[str], then: list[str]) -> float:
    with running(command) as job:
        if then:
            subprocess.run([*then, str(job.pid)], check=True, capture_output=True)
        deadline, rates = time.monotonic() + 2, []
        for line in job.stdout or ():
            rates += map(float, re.findall(r"rate (\S+)", line))
            if time.monotonic() > deadline:
                break
        return median(rates[len(rates) // 2 :])


def follow_fix(code: str, command: list[str], place: list[str]) -> None:
    with running(place + command) as job:
        fix = findings(job)[code]
    mended, then = command, []
    if fix.startswith("cpuenv pin"):
        then = [*CPUENV, "pin"]
    elif workers := re.search(r"num_workers=(\d+)", fix):
        mended = [*command, workers[1]]
    else:
        mended = [*CPUENV, "run", "-q", *shlex.split(fix)[2:]]
    pairs = [(rate(place + command, []), rate(place + mended, then)) for _ in range(ROUNDS)]
    ratios = sorted(after / before for before, after in pairs)
    print(f"{code:16}{median(ratios):6.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})  {fix[:40]}")


def cost_of_watching() -> None:
    for title, command in ("a matmul loop", ["matmul"]), ("2,000 threads", ["sleepers", "2000"]):
        with running(FAULTS + command) as job:
            sampler, used = Sampler(job.pid), time.process_time()
            sampler.follow(lambda pause: bool(time.sleep(pause)), 3)
            share, started = (time.process_time() - used) / 3, time.monotonic()
            findings(job)
            print(f"{title}: sampling takes {share:.1%} of one CPU", end=", ")
            print(f"and the whole command {time.monotonic() - started:.1f} s")
    steps, started = 1_000_000, time.perf_counter()
    for _ in cpuenv.watch(range(steps)):
        pass
    print(f"watch: {(time.perf_counter() - started) / steps * 1e6:.2f} microseconds a step")


def frameworks() -> None:
    doctor = [*CPUENV, "doctor", "--json", "--", *CPUENV, "run", sys.executable, HEALTHY]
    for name in "lightning", "trainer", "pool":
        runs = (subprocess.run([*doctor, name], capture_output=True) for _ in range(HEALTHY_RUNS))
        tell_healthy(name, [(done.returncode and done.stdout) or [] for done in runs])


def cost_of_check() -> None:
    """The two take turns of a second, each with all of its processes, cpuenv's included."""
    for name in "mlp", "busy-pool":
        steps = steps_in_turns(name, ["run", "check"], 60)
        print(f"check, {name}: {steps[1] / steps[0]:.3f} of the speed under run")


def tell_healthy(title: str, found: list[Any]) -> None:
    print(f"{title}: no finding in {found.count([])} of {len(found)} runs", *filter(None, found))


def fixes() -> None:
    follow_fix("oversubscribed", [*FAULTS, "crowd"], [])
    follow_fix("stacked", ["taskset", "-c", "1", *FAULTS, "spinners"], [])
    follow_fix("page-faults", [*FAULTS, "faults"], [])
    follow_fix("loader-bound", [*FAULTS, "loader"], [])
    try:
        with one_cpu_quota() as group:
            follow_fix("throttled", [*FAULTS, "matmul", "128"], inside(group))
    except Unavailable as why:
        print(f"throttled: unmeasured: {why}")


def healthy() -> None:
    for title, command, first_words in (
        ("matmul loop", [*FAULTS, "matmul", "1000"], "rate"),
        ("example", [*CPUENV, "run", "-q", *EXAMPLE], "step"),
        ("DDP pair", [*CPUENV, "run", "-q", "--trainers", "2", "--spawn", *EXAMPLE], "step"),
    ):
        with running(command, first_words) as job:
            tell_healthy(title, [list(findings(job)) for _ in range(HEALTHY_RUNS)])


def main() -> None:
    parts = [fixes, healthy, frameworks, cost_of_watching, cost_of_check]
    for part in parts:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()


if __name__ == "__main__":
    main()

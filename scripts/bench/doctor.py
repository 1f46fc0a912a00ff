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
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import psutil
from auto import steps_in_turns, waiting
from quota import inside, one_cpu_quota
from ratios import median_and_range
from real import FOLDER, PROGRAMS, download_models
from rivals import Unavailable

import cpuenv
from cpuenv.doctor.sampler import Sampler
from cpuenv.system.tree import ProcessTree, proportional_bytes

PROJECT = Path(__file__).resolve().parents[2]
CPUENV = [sys.executable, "-m", "cpuenv"]
FAULTS = [sys.executable, str(PROJECT / "tests/jobs/faults.py")]
EXAMPLE = [sys.executable, str(PROJECT / "scripts/train_example.py"), "--steps", "1000000"]
HEALTHY = str(Path(__file__).with_name("healthy.py"))
SLOW = [sys.executable, str(PROJECT / "tests/jobs/slow.py")]
SPAWN = [*CPUENV, "run", "-q", "--trainers", "2", "--spawn"]
ROUNDS, HEALTHY_RUNS = 3, 3
TURNS, TURN_SECONDS = 50, 0.05
WATCHED = shlex.join(["doctor", "--", *CPUENV, "run"])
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
    print(f"{code:16}{median_and_range(after / before for before, after in pairs)}  {fix[:40]}")


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    samples: list[str]
    """Each process's digest of them. Empty if the job failed."""


def outcome_of(command: list[str]) -> Outcome:
    before, peak = os.times(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        tree = ProcessTree(job.pid)
        while job.returncode is None:
            peak = max(peak, proportional_bytes(tree.refresh()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(0.5)
        output = job.communicate()[0].decode()
    after = os.times()
    cpu_seconds = sum(after[2:4]) - sum(before[2:4])
    samples = [] if job.returncode else output.splitlines()
    return Outcome(after.elapsed - before.elapsed, cpu_seconds, peak / 1e6, samples)


def report_on(command: list[str], folder: str | None = None) -> dict[str, Any]:
    doctor = [*CPUENV, "doctor", "--json", "--", *command]
    report: dict[str, Any] = json.loads(
        subprocess.run(doctor, capture_output=True, cwd=folder).stdout
    )
    return report


def follow_fix_to_the_end(code: str, command: list[str]) -> None:
    """Run the whole job, start-up included, as it is and with the fix."""
    fix = next(each["fix"] for each in report_on(command)["findings"] if each["code"] == code)
    is_a_command = fix.startswith("cpuenv run")
    mended = [*CPUENV, *shlex.split(fix)[1:]] if is_a_command else [*command, fix]
    pairs = [(outcome_of(command), outcome_of(mended)) for _ in range(ROUNDS)]
    changes = (
        f"{name} {median_and_range(after[n] / before[n] for before, after in pairs)}"
        for n, name in enumerate(("time", "CPU time", "memory"))
    )
    verdicts = {
        "fails" if not b.samples else "now ends" if not a.samples else
        "the same samples" if a.samples == b.samples else "OTHER SAMPLES"
        for a, b in pairs
    }  # fmt: skip
    print(f"{code:16}{', '.join(changes)}; {', '.join(verdicts)}", flush=True)


def whole_fixes() -> None:
    follow_fix_to_the_end("worker-restarts", [*SLOW, "restarts"])
    follow_fix_to_the_end("copy-on-write", [*SLOW, "rows"])
    follow_fix_to_the_end("gc", [*SPAWN, *SLOW, "garbage"])
    follow_fix_to_the_end("idle-spin", [*CPUENV, "run", *SLOW, "spinning"])
    follow_fix_to_the_end("late-setting", [*CPUENV, "run", *SLOW, "late"])
    follow_fix_to_the_end("open-files", [*SLOW, "hoarding"])
    follow_fix_to_the_end("hung", [*SLOW, "tokenizer"])


def picture() -> None:
    """The job prints the shares that it has measured itself."""
    for title, command in {
        "no workers": [*SLOW, "planted"],
        "a worker": [*SLOW, "planted", "1"],
        "two ranks": [*SPAWN, *SLOW, "planted"],
    }.items():
        done = subprocess.run([*CPUENV, "doctor", "--json", "--", *command], capture_output=True)
        own = [json.loads(line) for line in done.stderr.splitlines() if line.startswith(b"{")]
        shares = json.loads(done.stdout)["time"].items()
        pairs = (
            f"{part} {share:.1%} ({fmean(e[part] for e in own):.1%})" for part, share in shares
        )
        print(f"{title}: {', '.join(pairs)}", flush=True)


def programs() -> None:
    """Print each finding, for a reader to judge."""
    download_models()
    for name in PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            report = report_on([*CPUENV, "run", sys.executable, f"{FOLDER}/{name}.py"], folder)
        found = (f"\n  {each['code']}: {each['evidence']}" for each in report["findings"])
        print(f"{name}:{''.join(found) or ' no finding'}", flush=True)


def cost_of_watching() -> None:
    for title, command in ("a matmul loop", ["matmul"]), ("2,000 threads", ["sleepers", "2000"]):
        with running(FAULTS + command) as job:
            sampler, used = Sampler(), time.process_time()
            sampler.follow(ProcessTree(job.pid), 3)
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


def in_brief_turns(name: str) -> float:
    """With one thread, which brief stops do not upset. doctor itself is never stopped."""
    flags = "--threads 1 --cpu0 use"
    with waiting(name, f"run {flags}") as alone, waiting(name, f"{WATCHED} {flags}") as watched:
        children = psutil.Process(watched.process.pid).children()
        trainer = max(children, key=lambda child: child.memory_info().rss)
        watched.send(signal.SIGCONT)
        trainer.suspend()
        pids, steps = {alone: alone.process.pid, watched: trainer.pid}, {alone: 0, watched: 0}
        for pid in pids.values():
            os.sched_setaffinity(pid, [max(os.sched_getaffinity(0))])
        for job in [alone, watched] * TURNS:
            before = job.steps()
            os.kill(pids[job], signal.SIGCONT)
            time.sleep(TURN_SECONDS)
            os.kill(pids[job], signal.SIGSTOP)
            steps[job] += job.steps() - before
        return steps[watched] / steps[alone]


def in_long_turns(name: str) -> float:
    """Turns of a second, each with all of its processes, doctor included."""
    alone, watched = steps_in_turns(name, ["run", WATCHED], 6)
    return watched / alone


def tell_cost(name: str, measure: Callable[[str], float]) -> None:
    print(f"{name}: {median_and_range((measure(name) for _ in range(5)), 3)} under doctor")


def cost_to_tiny_steps() -> None:
    tell_cost("tiny-transformer", in_brief_turns)
    tell_cost("tiny-fed", in_brief_turns)


def cost_to_busy_cpus() -> None:
    tell_cost("mlp", in_long_turns)
    tell_cost("busy-pool", in_long_turns)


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
    parts = [fixes, whole_fixes, picture, healthy, frameworks, programs]
    parts += [cost_of_watching, cost_to_tiny_steps, cost_to_busy_cpus]
    for part in parts:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()


if __name__ == "__main__":
    main()

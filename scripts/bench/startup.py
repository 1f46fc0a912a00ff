"""Time cpuenv's start-up against `python -c "import click"`, and its growth with the CPUs."""

from __future__ import annotations

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterable
from pathlib import Path

from ratios import describe, median_and_quartiles
from results import Round

import cpuenv

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT / "tests"))
from machines import server, with_gpus, write  # noqa: E402

ROUNDS = 60
TINY_JOB = """
import concurrent.futures, multiprocessing, time
with {pool}(2) as pool:
    started = time.perf_counter()
    {task}
    print((time.perf_counter() - started) / 3000)
"""
EXECUTOR = "concurrent.futures.ProcessPoolExecutor"
TINY_TASKS = {
    "Pool.map": ("multiprocessing.Pool", "pool.map(abs, range(3000), 1)"),
    "Pool.apply": ("multiprocessing.Pool", "[pool.apply(abs, [n]) for n in range(3000)]"),
    "Executor.map": (EXECUTOR, "list(pool.map(abs, range(3000)))"),
    "Executor.submit": (EXECUTOR, "[pool.submit(abs, n).result() for n in range(3000)]"),
}
Command = tuple[list[str], dict[str, str]]


def time_in_turns(commands: dict[str, Command], count: int) -> list[Round]:
    rounds: list[Round] = [{} for _ in range(count)]
    for runs in rounds:
        for name, (words, environ) in random.sample(list(commands.items()), len(commands)):
            started = time.perf_counter()
            subprocess.run(words, env=environ, cwd="/", check=True, capture_output=True)
            runs[name] = {"seconds": time.perf_counter() - started}
    return rounds


def milliseconds(seconds: Iterable[float]) -> str:
    return f"{median_and_quartiles(each * 1e3 for each in seconds)} ms"


def install(folder: Path) -> Path:
    """Install as a user would: an editable install adds an import hook to every start."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python")]
    subprocess.run([*pip, "install", "--quiet", PROJECT], check=True, capture_output=True)
    return folder / "bin"


def time_start_up(programs: Path) -> None:
    python, command, environ = str(programs / "python"), str(programs / "cpuenv"), dict(os.environ)
    lines = {
        "python -c 'import click'": [python, "-c", "import click"],
        "cpuenv run -- true": [command, "run", "--", "true"],
        "import cpuenv; cpuenv.apply()": [python, "-c", "import cpuenv; cpuenv.apply()"],
    }
    rounds = time_in_turns({name: (words, environ) for name, words in lines.items()}, 3 * ROUNDS)
    for name in lines:
        ratio = describe([rounds], name, next(iter(lines)), "seconds")
        print(f"{name:34}{milliseconds(runs[name]['seconds'] for runs in rounds)}  {ratio}")


def time_hook(programs: Path) -> None:
    """Time the hook from inside, where the noise of starting a process does not drown it."""
    python = str(programs / "python")
    run = [str(programs / "cpuenv"), "run", "-q", "--trainers"]
    ranked = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2"]
    [site] = programs.parent.glob("lib/*/site-packages")
    # These files run in the order of their names, and twice in a virtual environment.
    spent = "sys.spent = getattr(sys, 'spent', 0)"
    (site / "cpuenu.pth").write_text(f"import sys, time; {spent} - time.perf_counter()\n")
    (site / "cpuenw.pth").write_text(f"import sys, time; {spent} + time.perf_counter()\n")
    timed = [python, "-X", "importtime", "-c", "import sys; print(sys.spent)"]
    for name, words in {
        "outside a cpuenv job": [],
        "in the trainer": [*run, "1"],
        "in a child": [*run, "1", "timeout", "60"],
        "in a ranked child": [*run, "2", *ranked],
        "in a rank that plans anew": [*run, "1", *ranked],
    }.items():
        seconds = []
        for _ in range(ROUNDS):
            done = subprocess.run([*words, *timed], cwd="/", capture_output=True, text=True)
            lines = (line for line in done.stderr.splitlines() if words and "sitecustomize" in line)
            micros = max((int(line.split("|")[1]) for line in lines), default=0)
            seconds.append(float(done.stdout) + micros / 1e6)
        print(f"hook {name:29}{milliseconds(seconds)}")


def time_sharing(programs: Path) -> None:
    run = [str(programs / "cpuenv"), "run", "-q", str(programs / "python"), "-c"]
    for name, (pool, task) in TINY_TASKS.items():
        code = TINY_JOB.format(pool=pool, task=task)
        seconds: dict[str, list[float]] = {"on": [], "off": []}
        for _, hook in itertools.product(range(9), seconds):
            environ = {**os.environ, "CPUENV_HOOK": hook}
            seconds[hook].append(float(subprocess.check_output([*run, code], env=environ, cwd="/")))
        added = median_and_quartiles(((on - off) * 1e6 for on, off in zip(*seconds.values())), 0)
        without = median_and_quartiles((off * 1e6 for off in seconds["off"]), 0)
        print(f"sharing, {name:25}{added} us a task, on {without}")


def time_growth(folder: Path) -> None:
    gpus = {400: 8, 4000: 64}
    roots = {
        cpus: write(
            folder / str(cpus), with_gpus([0, 1, 2, 3] * (n // 4), server(4, cpus // 8, 2, True))
        )
        for cpus, n in gpus.items()
    }
    times: dict[int, list[float]] = {cpus: [] for cpus in roots}
    for _ in range(15):
        for cpus, root in roots.items():
            started = time.perf_counter()
            cpuenv.plan(trainers=gpus[cpus], sysroot=root)
            times[cpus].append(time.perf_counter() - started)
    peaks = {}
    for cpus, root in roots.items():
        tracemalloc.start()
        cpuenv.plan(trainers=gpus[cpus], sysroot=root)
        peaks[cpus] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print("plan(), 400 and 4,000 CPUs:", *map(milliseconds, times.values()), end=", ")
    print(f"allocations {peaks[4000] / peaks[400]:.1f}x")
    show = [sys.executable, "-m", "cpuenv", "show", "--trainers", "8", "--sysroot"]
    commands = {str(cpus): ([*show, str(root)], dict(os.environ)) for cpus, root in roots.items()}
    rounds = time_in_turns(commands, 9)
    shown = (milliseconds(runs[name]["seconds"] for runs in rounds) for name in commands)
    print("cpuenv show, 400 and 4,000 CPUs:", *shown)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        programs = install(Path(folder, "env"))
        time_start_up(programs)
        time_hook(programs)
        time_sharing(programs)
        time_growth(Path(folder))


if __name__ == "__main__":
    main()

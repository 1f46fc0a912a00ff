"""Time whole programs from start to exit, alone and two at once. `make bench-real` runs it."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results import Results, Round, Run
from rivals import PYTHON, WHOLE, rival_named

from cpuenv.system.tree import ProcessTree, proportional_bytes

FOLDER = Path(__file__).with_name("programs")
PROGRAMS = sorted({path.stem for path in FOLDER.glob("*.py")} - {"photos", "sentences", "images"})
NETWORKS = ["mobilenet", "resnet"]
GROUPS = {
    "the twelve library programs": sorted({*PROGRAMS} - {*NETWORKS, "tiny_transformer"}),
    "the two image networks": NETWORKS,
}
DOWNLOAD = "import sentence_transformers as s; s.SentenceTransformer('all-MiniLM-L6-v2')"
SAMPLE_SECONDS = 0.5
CUT_OFF = 2.5  # times the fastest run of the program


def measure(rival: str, program: str, copies: int, limit: float) -> Run:
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w") as log:
        script, streams = str(FOLDER / f"{program}.py"), {"stdout": log, "stderr": log}
        lines, tree, peak = rival_named(rival)(copies, Path(scratch)), ProcessTree(os.getpid()), 0
        before, started = os.times(), time.perf_counter()
        jobs = [subprocess.Popen([*words, script], cwd=scratch, **streams) for words in lines]
        sampled = started
        try:
            while None in [job.poll() for job in jobs] and time.perf_counter() < started + limit:
                time.sleep(0.02)
                if time.perf_counter() > sampled + SAMPLE_SECONDS:
                    sampled = time.perf_counter()
                    peak = max(peak, proportional_bytes(tree.refresh().keys() - {os.getpid()}))
            seconds, statuses = time.perf_counter() - started, [job.poll() for job in jobs]
        finally:
            end(tree, jobs)
        after = os.times()
        if any(statuses):
            raise SystemExit(f"{program} failed under {rival}:\n{Path(log.name).read_text()}")
    return {
        "rate": 1 / seconds,
        "is_cut_off": None in statuses,
        "peak_mib": peak / 2**20,
        "cpu_seconds": after.children_user - before.children_user,
        "kernel_seconds": after.children_system - before.children_system,
    }


def end(tree: ProcessTree, jobs: list[subprocess.Popen[bytes]]) -> None:
    for pid in tree.refresh().keys() - {os.getpid()}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for job in jobs:
        job.wait()


def run_round(program: str, copies: int, rivals: list[str], earlier: list[Round]) -> Round:
    """The first rival is the baseline. Neither it nor cpuenv is ever cut off."""
    runs: Round = {}
    for rival in random.sample(rivals, len(rivals)) if earlier else rivals:
        times = (1 / run["rate"] for each in (*earlier, runs) for run in each.values())
        may_be_cut = rival != rivals[0] and not rival.startswith(("cpuenv", "--"))
        limit = CUT_OFF * min(times, default=math.inf) if may_be_cut else math.inf
        runs[rival] = measure(rival, program, copies, limit)
    return {rival: runs[rival] for rival in rivals}


def download_models() -> None:
    subprocess.run([PYTHON, "-c", DOWNLOAD], check=True, capture_output=True)
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no run waits for the network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the results; rounds that it holds are skipped")
    parser.add_argument("--rounds", type=int, help="in all. Default: 5 alone, 3 for a pair")
    parser.add_argument("--copies", type=int, nargs="+", choices=WHOLE, default=list(WHOLE))
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--rivals", nargs="+", help="in place of the usual ones, baseline first")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, to end the programs
    download_models()
    results = Results(given.output)
    for copies in given.copies:
        title, usual, rounds = WHOLE[copies]
        rivals = given.rivals or list(usual)
        for round_ in range(given.rounds or rounds):
            print(f"{title}: round {round_ + 1}", file=sys.stderr, flush=True)
            for program in given.programs:
                if results.count(title, program, rivals) <= round_:
                    earlier = results.rounds(title, program)
                    results.add(title, program, run_round(program, copies, rivals, earlier))


if __name__ == "__main__":
    main()

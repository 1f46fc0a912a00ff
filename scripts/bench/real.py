"""Time whole programs from start to exit, alone and two at once. `make bench-real` runs it."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rivals import DEFAULT, EQUIPPED, IN_A_CROWD, NONE, PYTHON, RIVALS, TORCHRUN, UNTOLD, WHOLE

from cpuenv.system.tree import ProcessTree, proportional_bytes

FOLDER = Path(__file__).with_name("programs")
PROGRAMS = sorted({path.stem for path in FOLDER.glob("*.py")} - {"photos", "sentences"})
RANK_VARIABLES = "RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE TORCHELASTIC_RUN_ID"
DOWNLOAD = "import sentence_transformers as s; s.SentenceTransformer('all-MiniLM-L6-v2')"
SAMPLE_SECONDS = 0.5


def commands(rival: str, copies: int, scratch: Path) -> list[list[str]]:
    if rival == TORCHRUN:  # without its ranks, or frameworks would train one model together
        hidden = [word for name in RANK_VARIABLES.split() for word in ("-u", name)]
        [launcher] = RIVALS[rival](copies, scratch)
        return [[*launcher, "--monitor-interval", "0.1", "--no-python", "env", *hidden, PYTHON]]
    others = {DEFAULT: IN_A_CROWD[UNTOLD], EQUIPPED: RIVALS[EQUIPPED]}
    return (IN_A_CROWD | others)[rival](copies, scratch)


def measure(rival: str, program: str, copies: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w") as log:
        script, streams = str(FOLDER / f"{program}.py"), {"stdout": log, "stderr": log}
        lines, tree, peak = commands(rival, copies, Path(scratch)), ProcessTree(os.getpid()), 0
        before, started = os.times(), time.perf_counter()
        jobs = [subprocess.Popen([*words, script], cwd=scratch, **streams) for words in lines]
        sampled = started
        while None in [job.poll() for job in jobs]:
            time.sleep(0.02)
            if time.perf_counter() > sampled + SAMPLE_SECONDS:
                sampled = time.perf_counter()
                peak = max(peak, proportional_bytes(tree.refresh().keys() - {os.getpid()}))
        seconds, after = time.perf_counter() - started, os.times()
        if any(job.returncode for job in jobs):
            raise SystemExit(f"{program} failed under {rival}:\n{Path(log.name).read_text()}")
    return {
        "rate": 1 / seconds,
        "peak_mib": peak / 2**20,
        "cpu_seconds": after.children_user - before.children_user,
        "kernel_seconds": after.children_system - before.children_system,
    }


def download_models() -> None:
    subprocess.run([PYTHON, "-c", DOWNLOAD], check=True, capture_output=True)
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no run waits for the network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--copies", type=int, nargs="+", choices=WHOLE, default=list(WHOLE))
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument(
        "--rivals", nargs="+", default=[NONE, "one thread", TORCHRUN, EQUIPPED, DEFAULT]
    )
    given = parser.parse_args()
    download_models()
    given.output.parent.mkdir(parents=True, exist_ok=True)
    with given.output.open("w") as output:
        for copies in given.copies:
            for round_ in range(given.rounds):
                print(f"{WHOLE[copies]}: round {round_ + 1}", file=sys.stderr, flush=True)
                for program in given.programs:
                    for rival in random.sample(given.rivals, len(given.rivals)):
                        facts = {"situation": WHOLE[copies], "rival": rival, "workload": program}
                        result = facts | {"round": round_} | measure(rival, program, copies)
                        print(json.dumps(result), file=output, flush=True)


if __name__ == "__main__":
    main()

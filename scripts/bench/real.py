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
from pathlib import Path

from results import Results, Round
from rivals import PYTHON, WHOLE, Whole, rival_named
from whole_run import WholeRun

FOLDER = Path(__file__).with_name("programs")
PROGRAMS = sorted({path.stem for path in FOLDER.glob("*.py")} - {"photos", "sentences", "images"})
NETWORKS = ["mobilenet", "resnet"]
GROUPS = {
    "the twelve library programs": sorted({*PROGRAMS} - {*NETWORKS, "tiny_transformer"}),
    "the two image networks": NETWORKS,
}
DOWNLOAD = "import sentence_transformers as s; s.SentenceTransformer('all-MiniLM-L6-v2')"
# A shared host's speed drifts within seconds, so lone programs take turns. A longer pause would
# pass for idleness with cpuenv's monitor, and any pause would hide part of a crowd from it.
TURN_SECONDS = 0.1
CUT_OFF = 2.0  # times the fastest run of the program


def measure(rivals: list[str], program: str, copies: int, limit: float = math.inf) -> Round:
    """Run the program under each rival, in turns."""
    with contextlib.ExitStack() as stack:
        runs = {}
        for rival in rivals:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            lines = rival_named(rival)(copies, scratch)
            run = WholeRun([[*words, str(FOLDER / f"{program}.py")] for words in lines], scratch)
            runs[rival] = stack.enter_context(contextlib.closing(run))
        while left := [run for run in runs.values() if not run.has_ended and run.seconds < limit]:
            for run in random.sample(left, len(left)):  # whoever leads reads the files from disk
                run.take_turn(TURN_SECONDS, then_pause=len(left) > 1)
        return {rival: run.result() for rival, run in runs.items()}


def run_round(program: str, situation: Whole, rivals: list[str], earlier: list[Round]) -> Round:
    """The first rival is the baseline. Neither it nor cpuenv is ever cut off."""
    order = random.sample(rivals, len(rivals)) if earlier else rivals
    # The networks' time is mostly page faults, whose cost a paused rival's memory changes.
    takes_turns = situation.copies == 1 and program not in NETWORKS
    runs = measure(order, program, situation.copies) if takes_turns else {}
    for rival in (rival for rival in order if rival not in runs):
        times = (1 / run["rate"] for each in (*earlier, runs) for run in each.values())
        may_be_cut = rival != rivals[0] and not rival.startswith(("cpuenv", "--"))
        limit = CUT_OFF * min(times, default=math.inf) if may_be_cut else math.inf
        runs |= measure([rival], program, situation.copies, limit)
    return {rival: runs[rival] for rival in rivals}


def download_models() -> None:
    subprocess.run([PYTHON, "-c", DOWNLOAD], check=True, capture_output=True)
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no run waits for the network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the results; rounds that it holds are skipped")
    parser.add_argument("--rounds", type=int, help="in all, in place of the situation's own number")
    parser.add_argument("--situations", nargs="+", choices=WHOLE, default=list(WHOLE))
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS)
    parser.add_argument("--rivals", nargs="+", help="in place of the usual ones, baseline first")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, to end the programs
    download_models()
    results = Results(given.output)
    for situation in (WHOLE[name] for name in given.situations):
        title, rivals = situation.title, given.rivals or list(situation.rivals)
        for round_ in range(given.rounds or situation.rounds):
            print(f"{title}: round {round_ + 1}", file=sys.stderr, flush=True)
            for program in given.programs or situation.programs or PROGRAMS:
                if results.count(title, program, rivals) <= round_:
                    earlier = results.rounds(title, program)
                    results.add(title, program, run_round(program, situation, rivals, earlier))


if __name__ == "__main__":
    main()

"""Time launchers against each other, taking turns workload by workload. `make bench` runs it."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from quota import inside, one_cpu_quota
from results import Results, Run
from rivals import SITUATIONS, Situation, Unavailable, rival_named
from workloads import CROWDED, WORKLOADS

TRAINER = str(Path(__file__).with_name("trainer.py"))
LONGEST_TURN = 900


class Team:
    """A rival's trainers, started once and idle between their turns."""

    def __init__(self, links: list[socket.socket], scratch: Path, situation: Situation) -> None:
        self.links, self.scratch, self.situation = links, scratch, situation

    def measure(self, workload: str, seconds: float, weighs: bool) -> Run:
        folder, situation = tempfile.mkdtemp(dir=self.scratch), self.situation
        for link in self.links:
            is_last = link is self.links[-1]
            order = {
                "workload": situation.neighbour if is_last and situation.neighbour else workload,
                "folder": folder,
                "trainers": len(self.links),
                "seconds": seconds,
                "is_late": is_last and situation.is_late,
                "counts": not (is_last and situation.neighbour),
                "weighs": weighs,
            }
            link.sendall(json.dumps(order).encode() + b"\n")
        if any(link.recv(1) != b"." for link in self.links):
            raise SystemExit(f"{workload} failed:\n{(self.scratch / 'log').read_text()}")
        each = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
        means = {key: sum(result[key] for result in each) / len(each) for key in each[0]}
        return means | {"rate": means["rate"] * len(each)}


@contextlib.contextmanager
def started(rival: str, situation: Situation, group: Path | None) -> Iterator[Team]:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context(open(scratch / "log", "w"))
        server = stack.enter_context(socket.create_server(f"{scratch}/s", family=socket.AF_UNIX))
        server.settimeout(0.2)
        links: list[socket.socket] = []

        def launch(commands: list[list[str]], trainers: int) -> None:
            launchers, wanted = [], len(links) + trainers
            for words in commands:
                command = [*inside(group), *words, TRAINER, f"{scratch}/s"]
                launchers.append(
                    subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
                )
                stack.callback(stop, launchers[-1])
            while len(links) < wanted:
                if any(launcher.poll() is not None for launcher in launchers):
                    raise Unavailable("refuses")
                with contextlib.suppress(TimeoutError):
                    links.append(stack.enter_context(server.accept()[0]))
                    links[-1].settimeout(LONGEST_TURN)

        launch(rival_named(rival)(situation.trainers, scratch), situation.trainers)
        if situation.neighbour:
            launch([[sys.executable]], 1)
        yield Team(links, scratch, situation)


def stop(launcher: subprocess.Popen[bytes]) -> None:
    for number in signal.SIGTERM, signal.SIGKILL:  # run_cpu can hang in its SIGTERM handler
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(launcher.pid, number)
            launcher.wait(10)
    launcher.wait()


def compare(title: str, situation: Situation, given: argparse.Namespace, results: Results) -> None:
    rivals = given.rivals or list(situation.rivals)
    workloads = given.workloads or situation.workloads
    if all(results.count(title, workload, rivals) >= given.rounds for workload in workloads):
        return
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(one_cpu_quota()) if situation.quota else None
        teams = {}
        for rival in rivals:
            try:
                teams[rival] = stack.enter_context(started(rival, situation, group))
            except Unavailable as why:
                print(f"{title}: {rival} is left out: {why}", file=sys.stderr)
        weighs = situation.workloads != CROWDED
        for round_ in range(given.rounds):
            print(f"{title}: round {round_ + 1} of {given.rounds}", file=sys.stderr, flush=True)
            for workload in workloads:
                if results.count(title, workload, list(teams)) <= round_:
                    order = random.sample(list(teams), len(teams))
                    runs = {r: teams[r].measure(workload, given.seconds, weighs) for r in order}
                    results.add(title, workload, {rival: runs[rival] for rival in teams})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the results; rounds that it holds are skipped")
    parser.add_argument("--rounds", type=int, default=5, help="in all")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a measurement")
    parser.add_argument("--situations", nargs="+", choices=SITUATIONS, default=list(SITUATIONS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--rivals", nargs="+", help="in place of each situation's own")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, to remove the cgroup
    results = Results(given.output)
    for title in given.situations:
        try:
            compare(title, SITUATIONS[title], given, results)
        except Unavailable as why:
            print(f"{title} is left out: {why}", file=sys.stderr)


if __name__ == "__main__":
    main()

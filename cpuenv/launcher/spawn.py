"""Start one copy of a command for each trainer, as torch.distributed expects on one machine."""

import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from functools import partial

from ..errors import say
from ..job.program import Program
from ..job.setup import Setup
from ..policy.handoff import Launch
from .execute import become
from .supervise import Supervisor, group_is_alive, shell_status, signal_group

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
FORWARDED = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT, signal.SIGTSTP)
SECONDS_AFTER_FAILURE = 5
SECONDS_AFTER_SIGNAL = 30  # the others may be writing a checkpoint


def group_variables(trainers: int) -> dict[str, str | None]:
    port = os.environ.get("MASTER_PORT")
    if not port or "WORLD_SIZE" in os.environ:  # then the port is an outer group's
        try:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port = str(probe.getsockname()[1])
        except OSError:
            port = "29500"
    return {
        **{name: None for name in os.environ if name.startswith("TORCHELASTIC_")},
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(trainers)),
        "GROUP_RANK": "0",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }


def become_rank(
    setup: Setup, program: Program, command: Sequence[str], rank: int, shared: dict[str, str | None]
) -> None:
    if rank:  # several readers would each get scraps of the input
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launch = Launch(variable="LOCAL_RANK", rank=rank, size=setup.plan.trainers)
    ranked = setup._replace(
        options={**setup.options, "rank": rank},
        plan=setup.plan._replace(rank=rank),
        launch=launch.mark,
    )
    become(ranked, program, command, {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)})


def spawn(setup: Setup, program: Program, command: Sequence[str]) -> int:
    """Run the trainers to their end, and return the exit status."""
    shared = group_variables(setup.plan.trainers)
    with Supervisor() as supervisor:
        signals = listen_for_signals()
        ranks = {
            supervisor.start(partial(become_rank, setup, program, command, rank, shared)): rank
            for rank in range(setup.plan.trainers)
        }
        return wait_for(ranks, supervisor, signals)


def listen_for_signals() -> int:
    """Return a descriptor from which the numbers of arriving signals can be read."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in *FORWARDED, signal.SIGCHLD:
        if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:  # keep nohup's
            signal.signal(number, lambda *_: None)
    return reading


def wait_for(ranks: dict[int, int], supervisor: Supervisor, signals: int) -> int:
    status, deadline, told_to_end = 0, None, False
    lingering: list[int] = []

    def tell_all(number: int) -> None:
        for pid in ranks:
            signal_group(pid, number)

    while ranks:
        timeout = None if deadline is None else max(0.0, deadline - time.monotonic())
        if not select.select([signals], [], [], timeout)[0]:
            tell_all(signal.SIGKILL)
            deadline = None
            continue
        for number in os.read(signals, 256):
            if number == signal.SIGTSTP:  # a process without a terminal would ignore it
                tell_all(signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
            elif number in FORWARDED:
                tell_all(number)
                told_to_end |= number in ENDING
        for pid in list(ranks):
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            rank = ranks.pop(pid)
            if wait_status and not status:
                status = shell_status(wait_status)
                grace = SECONDS_AFTER_SIGNAL if told_to_end else SECONDS_AFTER_FAILURE
                deadline = time.monotonic() + grace
                if not told_to_end:
                    say(
                        f"rank {rank} failed with status {status}"
                        + "; ending the others" * bool(ranks)
                    )
                    tell_all(signal.SIGTERM)
            if not told_to_end:  # else a wrapper script may have ended before its trainer has
                supervisor.sweep(pid)
            else:
                lingering.append(pid)
    wait_for_groups(lingering, deadline or 0.0)
    return status


def wait_for_groups(leaders: list[int], deadline: float) -> None:
    while time.monotonic() < deadline and any(map(group_is_alive, leaders)):
        time.sleep(0.05)

"""Start one copy of a command for each trainer, as torch.distributed expects on one machine."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..job.program import Program
from ..job.setup import Setup
from ..policy.handoff import Launch
from .execute import become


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
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(trainers)),
        **dict.fromkeys(
            ("GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"
        ),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        # By this, frameworks take us for torchrun, and so prefer our ranks to Slurm's.
        "TORCHELASTIC_RUN_ID": os.urandom(8).hex(),
        "TORCHELASTIC_USE_AGENT_STORE": "False",  # rank 0 serves the store
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),
    }


def rank_starts(
    setup: Setup | None,
    trainers: int,
    program: Program,
    command: Sequence[str],
    extra: Mapping[str, str | None] = {},
) -> list[Callable[[], object]]:
    """Return, for each rank, what makes a forked child that rank."""
    shared = {**group_variables(trainers), **extra}

    def become_rank(rank: int) -> None:
        if rank:  # several readers would each get scraps of the input
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        ranked = setup and setup._replace(
            options={**setup.options, "rank": rank},
            plan=setup.plan._replace(rank=rank),
            launch=Launch("LOCAL_RANK", rank, trainers, is_elastic=True).mark,
        )
        own = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank))
        become(ranked, program, command, {**shared, **own})

    return [partial(become_rank, rank) for rank in range(trainers)]

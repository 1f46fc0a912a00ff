"""The launchers that the benchmark compares, and the situations that it compares them in."""

from __future__ import annotations

import glob
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workloads import CROWDED, FIGHTING

PYTHON = sys.executable
RANK_VARIABLES = "RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE TORCHELASTIC_RUN_ID"
Rival = Callable[[int, Path], list[list[str]]]
"""Given the trainers and a scratch folder, the commands that a script's path is appended to."""


class Unavailable(Exception):
    pass


def no_launcher(trainers: int, scratch: Path) -> list[list[str]]:
    return [[PYTHON]] * trainers


def torchrun(trainers: int, scratch: Path) -> list[list[str]]:
    # It looks at its workers seldom, so that it does not disturb the other rivals' turns.
    flags = f"--nproc-per-node {trainers} --monitor-interval 5 --master-addr 127.0.0.1"
    return [[PYTHON, "-m", "torch.distributed.run", *flags.split(), "--master-port", "29655"]]


def run_cpu(trainers: int, *flags: str) -> list[str]:
    module = "torch.backends.xeon.run_cpu"
    return [PYTHON, "-m", module, "--disable-numactl", "--ninstances", str(trainers), *flags]


def equipped_run_cpu(trainers: int, scratch: Path) -> list[list[str]]:
    tcmalloc = glob.glob("/usr/lib/*/libtcmalloc_minimal.so.4")
    intel = Path(sys.prefix, "lib/libiomp5.so")
    if not tcmalloc or not intel.exists():
        raise Unavailable("tcmalloc or Intel's OpenMP is not installed")
    (scratch / "libtcmalloc.so").symlink_to(tcmalloc[0])  # the only name that run_cpu knows
    preload = f"LD_PRELOAD={scratch}/libtcmalloc.so:{intel}"
    return [["env", preload, *run_cpu(trainers, "--enable-tcmalloc")]]


def cpuenv(flags: str = "") -> Rival:
    def commands(trainers: int, scratch: Path) -> list[list[str]]:
        spawn = ["--trainers", str(trainers), "--spawn"] if trainers > 1 else []
        return [[PYTHON, "-m", "cpuenv", "run", *spawn, *flags.split(), "--", PYTHON]]

    return commands


def each_alone(*words: str) -> Rival:
    """Jobs that are started one by one, and are not told of each other."""
    return lambda trainers, scratch: [[*words, PYTHON]] * trainers


def run_cpu_each(trainers: int, scratch: Path) -> list[list[str]]:
    return equipped_run_cpu(1, scratch) * trainers


def torchrun_each(trainers: int, scratch: Path) -> list[list[str]]:
    """Its variables are hidden, or frameworks would set up distributed training."""
    hidden = [word for name in RANK_VARIABLES.split() for word in ("-u", name)]
    launcher = [PYTHON, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--no-python"]
    ports = range(29655, 29655 + trainers)
    return [[*launcher, "--master-port", str(port), "env", *hidden, PYTHON] for port in ports]


def each_with_its_rank(trainers: int, scratch: Path) -> list[list[str]]:
    run = [PYTHON, "-m", "cpuenv", "run", "--trainers", str(trainers), "--rank"]
    return [[*run, str(rank), "--", PYTHON] for rank in range(trainers)]


NONE, TORCHRUN, EQUIPPED = "no launcher", "torchrun", "run_cpu, equipped"
DEFAULT = "cpuenv"
RIVALS: dict[str, Rival] = {
    NONE: no_launcher,
    TORCHRUN: torchrun,
    EQUIPPED: equipped_run_cpu,
    DEFAULT: cpuenv(),
}


TOLD, UNTOLD = "cpuenv, told", "cpuenv, not told"
IN_A_CROWD: dict[str, Rival] = {
    NONE: no_launcher,
    "one thread": each_alone("env", "OMP_NUM_THREADS=1"),
    "passive": each_alone("env", "OMP_WAIT_POLICY=passive"),
    "run_cpu each": run_cpu_each,
    UNTOLD: each_alone(PYTHON, "-m", "cpuenv", "run", "-q", "--"),
    TOLD: each_with_its_rank,
}
NAMED = RIVALS | IN_A_CROWD | {"torchrun each": torchrun_each}


class Whole(NamedTuple):
    title: str
    copies: int
    rivals: tuple[str, ...]
    rounds: int
    programs: tuple[str, ...] = ()
    """Empty for all of them."""


@dataclass(frozen=True)
class Situation:
    trainers: int
    rivals: tuple[str, ...]
    """The first is the baseline. A name that starts with `--` is cpuenv with those flags, and one
    with `=` is cpuenv with that variable."""
    workloads: tuple[str, ...]
    quota: bool = False
    neighbour: str = ""
    """The workload of one more job, which has no launcher and is not counted."""
    is_late: bool = False
    """The last trainer starts to work only as the timing does."""


def rival_named(name: str) -> Rival:
    if "=" in name:
        return lambda *given: [["env", name, *words] for words in cpuenv()(*given)]
    return cpuenv(name) if name.startswith("--") else NAMED[name]


MAIN = (NONE, TORCHRUN, EQUIPPED, DEFAULT)
ALLOCATING = ("dssm", "conv", "wide-conv", "bn-215857x64")
FEW = ("dssm", "mlp", "sklearn")
BESIDE = tuple(name for name in IN_A_CROWD if name != TOLD)
WHOLE = {
    "alone": Whole("whole programs, alone", 1, (NONE, DEFAULT), rounds=5),
    "pairs": Whole(
        "whole programs, two at once", 2, (TOLD, "torchrun each", "run_cpu each", UNTOLD), rounds=3
    ),
    "tcmalloc": Whole(
        "whole programs, with tcmalloc",
        1,
        (DEFAULT, "--malloc tcmalloc"),
        rounds=5,
        programs=("lightning_autoencoder", "ppo_agent", "tiny_transformer"),
    ),
}
# With no cache of small blocks, freed tensors merge best.
WITHOUT_CACHE = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
TINY_TITLE, TINY_RIVALS = "tiny operations", (NONE, DEFAULT, WITHOUT_CACHE, "--malloc tcmalloc")
SITUATIONS = {
    "large tensors": Situation(
        1, (NONE, DEFAULT, WITHOUT_CACHE), workloads=(*ALLOCATING, "loader", "ragged")
    ),
    "pools that fight": Situation(1, MAIN, workloads=FIGHTING),
    "2 trainers": Situation(2, (*MAIN, "--malloc tcmalloc"), workloads=ALLOCATING),
    "1 trainer, quota": Situation(1, MAIN, quota=True, workloads=FEW),
    **{
        f"{jobs} jobs not told of each other": Situation(jobs, (*IN_A_CROWD,), workloads=CROWDED)
        for jobs in (2, 4, 8)
    },
    "a late arrival": Situation(2, (*IN_A_CROWD,), workloads=CROWDED, is_late=True),
    "a neighbour without cpuenv": Situation(1, BESIDE, workloads=CROWDED, neighbour="mlp"),
    "a neighbour that burns a CPU": Situation(1, BESIDE, workloads=CROWDED, neighbour="burn"),
    "allocators, 2 trainers": Situation(
        2,
        tuple(f"--malloc {name}" for name in ("system", "glibc", "tcmalloc", "jemalloc")),
        workloads=("dssm", "conv", "bn-215857x64"),
    ),
    "OpenBLAS's spin": Situation(
        1,
        tuple(f"OPENBLAS_THREAD_TIMEOUT={power}" for power in (28, 22, 20, 18, 16, 4)),
        workloads=(*FIGHTING[:4], "numpy-alone"),
    ),
    "waiting, own CPUs": Situation(1, (DEFAULT, "--wait sleep"), workloads=FEW),
    "waiting, shared CPUs": Situation(
        2, ("--threads 2 --wait spin", "--threads 2 --wait sleep"), workloads=FEW
    ),
    "waiting, quota": Situation(
        1, ("--threads 2 --wait spin", "--threads 2 --wait sleep"), quota=True, workloads=FEW
    ),
}

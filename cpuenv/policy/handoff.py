"""The private variable in which a plan travels to later commands and to child processes.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

import os

from ..hints import Final, Mapping

VARIABLE = "_CPUENV_PLAN"
# Either names the file to which an observed job's processes append:
RATE_FILE = "_CPUENV_RATE_FILE"  # only their step rates, for `tune` and `compare`
REPORTS = "_CPUENV_REPORTS"  # their whole status, for `check` and `doctor`
LOCAL_SIZE = "_CPUENV_LOCAL_SIZE"  # Lightning tells its ranks only the size over all machines
OPENMP = "OMP_NUM_THREADS"
FORMAT = "1"
EXPORT: "Final" = "export"
RUN: "Final" = "run"
APPLY: "Final" = "apply"
JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "_CONDOR_SLOT", "NSLOTS")
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
NO = ("off", "0", "no", "false")
MAX_SLICES_LENGTH = 16_000  # the kernel limits a variable's size; without slices, ranks plan anew


def expand(spans: str) -> "list[int]":
    """Read a CPU list that cpuenv wrote. The 16-bit mask bounds a damaged one."""
    ends = (span.split("-") for span in spans.split(",") if span)
    return [cpu for end in ends for cpu in range(int(end[0]), (int(end[-1]) & 0xFFFF) + 1)]


class Slice:
    """Where one trainer runs. As text: `CPUS:LOADING:NODE`."""

    def __init__(self, text: str) -> None:
        cpus, loading, node = text.split(":")
        self.text = text
        self.cpus = expand(cpus)
        self.loading = expand(loading)  # those of `cpus` that are left to data loading
        self.training = sorted(set(self.cpus).difference(self.loading))
        self.node = int(node) if node else None  # the NUMA node whose memory it prefers


class Handoff:
    """All fields are text. Those that start with `-` are the options of the plan's Request."""

    def __init__(self, fields: "Mapping[str, object]") -> None:
        self.fields = text = {name: str(value) for name, value in fields.items() if value != ""}
        self.options = {name[1:]: text[name] for name in text if name.startswith("-")}
        self.trainers = int(text.get("-trainers", 1))
        self.rank = int(text["-rank"]) if "-rank" in text else None
        self.maker = text["maker"]
        self.owner = int(text.get("owner", 0))  # the trainer's pid, as opposed to its children's
        self.job = int(text.get("job", 0))  # the pid that made the job's first plan
        self.is_quiet = "quiet" in text
        self.claimer = int(text.get("claimer", 0))
        self.threads = int(text.get("threads", 1))  # this process's budget
        self.share = int(text.get("share", 0))  # the same, if it is not the plan's count
        # What its ranks or workers divide. After an export, that is all the trainers' threads.
        trainers = self.trainers if self.maker == EXPORT and not self.share else 1
        self.total = int(text.get("total", self.threads * trainers))
        self.ranked = text.get("ranked", "")  # the marks of the launches that have divided that
        # An export for a captured machine may exceed the shell's mask, which has this size.
        self.shells_cpus = int(text.get("shell", 0))
        self.own_count = text.get("own", "")  # the job's own OMP_NUM_THREADS, or "-" if removed
        self.earlier_counts = text.get("earlier", "").split(",")  # still in some of our variables
        self.adapts = text.get("-threads") == "auto"
        self.most = int(text.get("most", 0))  # the threads that a tuner may go up to
        self.tuned = expand(text.get("tuned", ""))  # the CPUs that it has moved the trainer to
        self.limit = int(text.get("limit", 0))  # this trainer's CPUs by a quota or a grant
        self.place = text.get("place", "")  # the machine and batch job that it was made for
        # The allowed CPUs before any pinning: planning from these again gives the same plan.
        self.base = expand(text.get("base", ""))
        self.slice = Slice(text.get("slice", "::"))
        # Every rank's slice, so that a ranked child need not read the machine, and the GPUs
        # that all the ranks were given together.
        self.slices = text["slices"].split("+") if "slices" in text else []
        self.gpus = text.get("gpus", "")
        self.launch = text.get("launch", "")  # the marks of the launches that gave the rank
        self.binding = text.get("binding", "")  # see kmp.py; for a process alone on its slice

        if self.maker != EXPORT and not (self.base and self.slice.training and self.threads > 0):
            raise ValueError("the plan is incomplete")

    def changed(self, **fields: object) -> "Handoff":
        return Handoff({**self.fields, **fields})

    def is_foreign(self, place: str, mask: "list[int]") -> bool:
        """Whether it was made for another machine or batch job, or for other CPUs."""
        return self.place not in ("", place) or bool(self.base and set(mask).difference(self.base))

    def made_mask(self, mask: "list[int]") -> bool:
        """Whether `mask` is cpuenv's doing, and not that of taskset or a launcher."""
        return mask in (
            self.slice.cpus,
            self.slice.training,
            self.slice.loading,
            self.base,
            self.tuned,
        )

    @property
    def usable_cpus(self) -> int:
        """The slice's size, had CPU0 not been left out."""
        is_part = self.rank is not None and "sharers" not in self.options
        cpus = expand(self.options.get("cpus", "")) or self.base
        own = len(self.slice.cpus)
        return own + (len(cpus) // (self.trainers if is_part else 1) > own and 0 in cpus)

    def encode(self) -> str:
        fields = dict(self.fields)
        if len(fields.get("slices", "")) > MAX_SLICES_LENGTH:
            del fields["slices"]
        return "/".join([FORMAT, *(f"{name}={value}" for name, value in fields.items())])


class Launch:
    """The rank that a launcher gave this process."""

    def __init__(
        self, variable: str, rank: int, size: "int | None", is_elastic: bool = False
    ) -> None:
        self.variable = variable  # the one that holds the rank
        self.rank, self.size, self.is_elastic = rank, size, is_elastic
        self.likely_size = 0  # without a `size`: the most ranks that an uneven split gives a node
        # Tells one launch from the next, so that a rank's own children are not taken for ranks.
        self.mark = f"{rank}:{size or ''}{':elastic' if is_elastic else ''}"

    def is_placed_by(self, handoff: Handoff) -> bool:
        """Whether an ancestor, or this process, has already taken this rank's slice."""
        return self.mark in handoff.launch.split(",") or (
            handoff.maker != EXPORT
            and (self.rank, self.size or handoff.trainers) == (handoff.rank, handoff.trainers)
            and self.is_elastic == handoff.launch.endswith("elastic")
        )


class Grant:
    """The CPUs that a scheduler gave this job on this machine, and the variable that says so."""

    def __init__(
        self, variable: str, cpus: int, workflow: str = "", is_by_rank: bool = False
    ) -> None:
        self.variable, self.cpus = variable, cpus
        self.workflow = workflow  # the tool that gave them to one task, beside its others
        self.is_by_rank = is_by_rank  # the sum of equal grants to each rank


def read_handoff(environ: "Mapping[str, str]") -> "Handoff | None":
    """Return the inherited plan. A damaged one, or one in another format, counts as none."""
    version, *pairs = environ.get(VARIABLE, "").split("/")
    try:
        return (
            Handoff(dict(pair.partition("=")[::2] for pair in pairs)) if version == FORMAT else None
        )
    except (ValueError, KeyError):
        return None


def gpus_mark(environ: "Mapping[str, str]") -> str:
    return ";".join(environ.get(n, "all") for n in GPU_VARIABLES).encode(errors="replace").hex()


def option_fields(texts: "Mapping[str, str]") -> "dict[str, str]":
    return {f"-{name}": text for name, text in texts.items()}


def place_mark(environ: "Mapping[str, str]") -> str:
    host = os.uname().nodename if hasattr(os, "uname") else ""
    return " ".join([host, *(environ.get(n, "") for n in JOB_IDS)]).encode(errors="replace").hex()


def is_switched_off(environ: "Mapping[str, str]") -> bool:
    return environ.get("CPUENV_OFF", "").strip().lower() not in ("", *NO)


def may_observe(environ: "Mapping[str, str]") -> bool:
    """CPUENV_OFF still lets `check` and `compare` see a job's steps."""
    return environ.get("CPUENV_HOOK", "").strip().lower() not in NO


def hook_is_on(environ: "Mapping[str, str]") -> bool:
    return may_observe(environ) and not is_switched_off(environ)

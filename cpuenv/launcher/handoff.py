"""The private variable in which a plan travels to later commands and to child processes."""

from __future__ import annotations

from ..cpulist import format_list, parse_list
from ..record import Record
from .ranks import Launch, is_torchrun, launch_mark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

VARIABLE = "_CPUENV_PLAN"
FORMAT = "1"
MAX_SEATS_LENGTH = 16_000  # the kernel limits a variable's size; without seats, ranks plan anew


class Seat(Record):
    """Where one trainer runs."""

    cpus: list[int]
    loading: list[int]
    """Those of `cpus` that are left to data loading."""
    node: int | None
    """The NUMA node whose memory it prefers."""

    @property
    def training(self) -> list[int]:
        return sorted(set(self.cpus).difference(self.loading))

    def encode(self) -> str:
        node = "" if self.node is None else self.node
        return f"{format_list(self.cpus)}:{format_list(self.loading)}:{node}"


def decode_seat(text: str) -> Seat:
    cpus, loading, node = text.split(":")
    return Seat(
        cpus=parse_list(cpus), loading=parse_list(loading), node=int(node) if node else None
    )


class Handoff(Record):
    options: dict[str, str]
    """The fields of the Request that are not defaults."""
    maker: str
    """`export`, `run` or `apply`."""
    owner: int = 0
    """The pid of the trainer, as opposed to its children."""
    threads: int = 1
    base: str = ""
    """The allowed CPUs before any pinning. Planning from these again gives the same plan."""
    seat: str = "::"
    seats: str = ""
    """Every rank's seat, joined by `+`, so that a ranked child need not read the machine."""
    launch: str = ""
    """The mark of the launch that gave the rank."""
    binding: str = ""
    """KMP_AFFINITY for a process that has a seat to itself."""
    gpus: str = ""
    """The visible GPUs that `seats` were ordered for."""
    claimer: int = 0

    @property
    def trainers(self) -> int:
        return int(self.options.get("trainers", 1))

    @property
    def rank(self) -> int | None:
        return int(self.options["rank"]) if "rank" in self.options else None

    def has_placed(self, launch: Launch, environ: Mapping[str, str]) -> bool:
        """Whether an ancestor, or this process, has already taken this rank's slice."""
        if launch_mark(launch, environ) == self.launch:
            return True
        return (
            self.maker != "export"
            and (launch.rank, launch.size or self.trainers) == (self.rank, self.trainers)
            and is_torchrun(environ) == self.launch.endswith("elastic")
        )

    def made_mask(self, mask: list[int]) -> bool:
        """Whether `mask` is cpuenv's doing, and not that of taskset or a launcher."""
        seat = decode_seat(self.seat)
        return mask in (seat.cpus, seat.training, seat.loading, parse_list(self.base))

    def encode(self) -> str:
        fields = {name: value for name, value in self._asdict().items() if name != "options"}
        if len(self.seats) > MAX_SEATS_LENGTH:
            del fields["seats"]
        fields.update({f"-{name}": value for name, value in self.options.items()})
        return "/".join([FORMAT, *(f"{name}={value}" for name, value in fields.items() if value)])


def read_handoff(environ: Mapping[str, str]) -> Handoff | None:
    """Return the inherited plan. A damaged one, or one in another format, counts as none."""
    version, *pairs = environ.get(VARIABLE, "").split("/")
    if version != FORMAT:
        return None
    fields = dict(pair.partition("=")[::2] for pair in pairs)
    options = {name[1:]: fields.pop(name) for name in list(fields) if name.startswith("-")}
    try:
        numbers = {n: int(fields.pop(n)) for n in ("owner", "threads", "claimer") if n in fields}
        handoff = Handoff(options=options, **numbers, **fields)  # type: ignore[arg-type]
        handoff.made_mask([handoff.trainers, handoff.rank or 0])  # parses what is parsed later
    except (ValueError, TypeError, AttributeError):
        return None
    return handoff


def gpus_mark(environ: Mapping[str, str]) -> str:
    return environ.get("CUDA_VISIBLE_DEVICES", "all").encode(errors="replace").hex()

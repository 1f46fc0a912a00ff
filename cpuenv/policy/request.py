"""The options that every command and function shares, and how their values are read."""

from __future__ import annotations

from ..cpulist import MAX_CPUS, format_list, parse_list
from ..errors import BadUsage
from ..hints import Any, Mapping
from ..record import Record
from ..text import whole_number


class Option:
    """One flag, with its CPUENV_ variable and its keyword. As a Request's field, its default."""

    def __init__(
        self,
        default: object,
        help: str,
        *,
        metavar: str = "N",
        least: int | None = None,
        choices: tuple[str, ...] = (),
        tune: int = 0,
        movable: bool = True,
    ) -> None:
        self.default, self.help, self.least, self.choices = default, help, least, choices
        self.metavar = "|".join([metavar] * (least is not None or not choices) + list(choices))
        self.tune = tune  # its turn in the search of `cpuenv tune`, if it has one
        self.movable = movable  # whether `cpuenv pin` can change it in a running job

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.variable = name, f"CPUENV_{name.upper()}"
        self.flag = "--" + name.replace("_", "-")
        OPTIONS[name] = self

    def __get__(self, instance: object, owner: type) -> object:
        return self.default

    def parse(self, value: object, label: str) -> Any:
        """Read a value as people type it. `label` names where it came from, for the error."""
        text = str(value).strip()
        shown = repr(text if len(text) <= 40 else f"{text[:40]}...")
        if text.lower() in self.choices:
            return text.lower()
        if self.choices and self.least is None:
            raise BadUsage(f"{label} must be one of {', '.join(self.choices)}, not {shown}")
        if self.least is None:
            return parse_cpus(value, label)
        number = whole_number(text[1:] if text.startswith("+") else text)
        if number is None or number < self.least:
            words = "".join(f", or {word}" for word in self.choices)
            raise BadUsage(
                f"{label} must be a whole number of {self.least} or more{words}, not {shown}"
            )
        if number > MAX_CPUS:
            raise BadUsage(f"{label} is {number}, past the limit of {MAX_CPUS:,}")
        return number


OPTIONS: dict[str, Option] = {}
option: Any = Option


def choice(choices: str, help: str, *, tune: int = 0, movable: bool = True) -> Any:
    words = tuple(choices.split())
    return Option(words[0], help, choices=words, tune=tune, movable=movable)


class Request(Record):
    """The table of options. Flags, variables, parsing and tune's axes follow from it."""

    trainers: int = option(
        1, "How many trainers share the machine. Default: the launcher's, else 1.", least=1, tune=1
    )
    rank: int | None = option(
        None, "Take only this trainer's slice. Default: the launcher's rank.", metavar="R", least=0
    )
    threads: int | None = option(
        None,
        "Threads per trainer; auto finds them as the job runs. Default: CPUs // trainers.",
        least=1,
        choices=("auto",),
        tune=2,
        movable=False,
    )
    loaders: int = option(
        0, "CPUs of each slice to leave to data loading. Default: 0.", least=0, tune=6
    )
    num_workers: int | str | None = option(
        None,
        "Each DataLoader's workers; auto finds them as the job runs. Default: the script's.",
        least=0,
        choices=("auto",),
        tune=8,
        movable=False,
    )
    cpus: list[int] | None = option(None, "Use only these CPUs, such as 4-11,16.", metavar="LIST")
    cores: str = choice(
        "logical physical fast", "Count every CPU (the default), one a core, or one a fast core."
    )
    cpu0: str = choice(
        "auto avoid use", "Whether to keep off CPU0. auto does, unless that costs too much.", tune=5
    )
    gpus: str = choice(
        "auto near off", "near keeps each trainer on its GPU's socket. auto: with one GPU a rank."
    )
    bind: str = choice("auto off", "off binds no thread to a single CPU.", tune=7, movable=False)
    malloc: str = choice(
        "auto system glibc tcmalloc jemalloc",
        "Allocator settings. Default: auto; system for export.",
        tune=3,
        movable=False,
    )
    wait: str = choice(
        "auto spin sleep",
        "What idle threads do. auto: sleep where CPUs are shared or under a quota.",
        tune=4,
        movable=False,
    )
    sharers: int | None = None
    """For a rank that its launcher has bound: how many ranks share the mask."""
    ceiling: int | None = None
    """How many threads an enclosing plan leaves to all of these trainers."""
    grant: int | None = None
    """How many CPUs a scheduler has granted them, if it has not confined them to those."""
    share: int | None = None
    """For a worker: how many of its trainer's threads it may use."""
    adapts: bool = False
    """Whether `threads` was auto. It is then None."""

    def __init__(self, **options: Any) -> None:
        is_auto = options.get("threads") == "auto"
        super().__init__(**{**options, "threads": None, "adapts": True} if is_auto else options)


def parse_cpus(value: Any, label: str) -> list[int]:
    try:
        if isinstance(value, str) or not hasattr(value, "__iter__"):
            cpus = parse_list(str(value))
        else:
            cpus = sorted({cpu for item in value for cpu in parse_list(str(item))})
    except ValueError as error:
        raise BadUsage(f"{label} must be a CPU list such as 4-11,16: {error}") from None
    if not cpus:
        raise BadUsage(f"{label} names no CPU")
    return cpus


def gather_options(given: Mapping[str, object], environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the options that were asked for: as arguments, or else as CPUENV_ variables."""
    options = {}
    for name, each in OPTIONS.items():
        if given.get(name) is not None:
            options[name] = each.parse(given[name], name)
        elif environ.get(each.variable, "").strip():
            options[name] = each.parse(environ[each.variable], each.variable)
    return options


def as_text(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: format_list(v) if name == "cpus" else str(v) for name, v in options.items()}


def from_text(texts: Mapping[str, str]) -> dict[str, Any]:
    """Read what `as_text` wrote, and pass over what is damaged or unknown."""
    options = {}
    for name, text in texts.items():
        if name in OPTIONS:
            try:
                options[name] = OPTIONS[name].parse(text, name)
            except BadUsage:
                continue
        elif name in Request._fields and (number := whole_number(text)):
            options[name] = number
    return options

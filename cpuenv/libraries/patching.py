"""What adapters share: a wrapper that cannot fail the job, and what they may ask of cpuenv.

Many jobs load this module, so it avoids functools and typing.
"""

from __future__ import annotations

from ..errors import warn_once

# A child's role is one of these, and what follows it in a tuple.
POOL = "pool"  # the shared memory of its pool's Meter
WORKER = "worker"  # its threads
LOADER = "loader"  # its threads
RANK = "rank"  # its rank, their number, and whether torch's elastic agent starts them

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Mapping
    from typing import Any, Protocol

    from .meter import Meter

    Steps = Generator[tuple[tuple[Any, ...], dict[str, Any]] | None, Any, Any]
    Role = tuple[Any, ...]

    class Team(Protocol):
        """Threads that share their maker's budget until `end`."""

        meter: Meter

        def expect(self, tasks: int) -> None: ...
        def sharing(self, task: Callable[..., Any]) -> Callable[..., Any]: ...
        def join(self) -> None: ...
        def end(self) -> None: ...

    class Counter(Protocol):
        blocked: float

        def step(self, source: str, maker: int = 0, seconds: float | None = None) -> None: ...
        def wait(self, seconds: float, workers: int) -> None: ...

    class Job(Protocol):
        """The process that a patch runs in. inprocess/host.py provides and explains it."""

        def budget(self) -> int | None: ...
        def limit(self) -> int: ...
        def cores(self) -> int: ...
        def largest_team(self) -> int: ...
        def counter(self) -> Counter: ...
        def tuned(self) -> int: ...
        def note_own_count(self) -> None: ...
        def report(self, **more: object) -> None: ...
        def own_variables(self) -> dict[str, str]: ...
        def changes_for(self, environ: Mapping[str, str]) -> dict[str, str | None]: ...
        def variables_for(self, threads: int, is_final: bool) -> dict[str, str]: ...
        def prepare_for_workers(self, role: Role) -> None: ...
        def take_role(self, role: Role) -> None: ...
        def take_share(self, threads: int, is_firm: bool = False) -> None: ...
        def thread_team(self, size: int) -> Team | None: ...


def around(owner: Any, name: str) -> Callable[[Callable[..., Steps]], None]:
    """Wrap `owner.name` in a generator function that takes the same arguments.

    The original runs at its `yield`, which may give other arguments and keywords, and gets the
    result. A value that it returns replaces that. If it fails, the job gets a warning and the
    original.
    """
    original = getattr(owner, name)

    def stand_aside(error: Exception) -> None:
        warn_once(f"the patch of {original.__qualname__} stands aside", error)

    def install(patch: Callable[..., Steps]) -> None:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            steps = None
            try:
                started = patch(*arguments, **keywords)
                arguments, keywords = next(started) or (arguments, keywords)
                steps = started
            except StopIteration:
                pass
            except Exception as error:
                stand_aside(error)
            if steps is None:
                return original(*arguments, **keywords)
            try:
                result = original(*arguments, **keywords)
                try:
                    steps.send(result)
                except StopIteration as end:
                    return result if end.value is None else end.value
                except Exception as error:
                    stand_aside(error)
                return result
            finally:
                try:
                    steps.close()
                except Exception as error:
                    stand_aside(error)

        for fact in "__module__", "__name__", "__qualname__", "__doc__":  # pickle goes by these
            setattr(wrapper, fact, getattr(original, fact))
        vars(wrapper).update(getattr(original, "__dict__", {}), __wrapped__=original)
        setattr(owner, name, wrapper)

    return install

"""What adapters share: a wrapper that cannot fail the job, and what they may ask of cpuenv.

Many jobs load this module, so it avoids functools and typing.
"""

from __future__ import annotations

from ..errors import warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Mapping
    from typing import Any, Protocol

    Steps = Generator[dict[str, Any] | None, Any, Any]

    class Job(Protocol):
        """The process that a patch runs in. inprocess/host.py provides it."""

        def budget(self) -> int | None: ...
        def changes_for(self, environ: Mapping[str, str]) -> dict[str, str | None]: ...
        def start_loader(self) -> None: ...


def around(owner: Any, name: str) -> Callable[[Callable[..., Steps]], None]:
    """Wrap `owner.name` in a generator function that takes the same arguments.

    The original runs at its `yield`, which may add keywords, and gives the result. A value that
    it returns replaces that result. If it fails, the job gets one warning and the original.
    """
    original = getattr(owner, name)

    def stand_aside(error: Exception) -> None:
        warn_once(f"the patch of {owner.__name__}.{name} stands aside", error)

    def install(patch: Callable[..., Steps]) -> None:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            steps = None
            try:
                started = patch(*arguments, **keywords)
                keywords.update(next(started) or ())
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

"""Names for annotations. At run time each is `object`, and this module imports nothing.

Importing typing or collections.abc would take longer than the whole start-up hook may.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Generator, Iterable, Mapping, MutableMapping
    from typing import Any, Final, Literal

    from .libraries.library import Library, Pool
    from .policy.variables import Variables
    from .runtime.monitor import Monitor
    from .runtime.runtime import Runtime
    from .steps.counter import Counter

    Changes = Mapping[str, str | None]
    """New values of variables. None removes one."""
    Maker = Literal["export", "run", "apply"]
    """Which command or function made a plan."""
    Patch = Generator[tuple[tuple[Any, ...], dict[str, Any]] | None, Any, Any]
    """See `around` in libraries/patching.py."""
    Role = tuple[Any, ...]
    """WORKER or LOADER, and threads; POOL, threads and budget; RANK, rank, ranks and if elastic."""
else:
    Any = Callable = Collection = Generator = Iterable = Mapping = MutableMapping = object
    Changes = Final = Maker = Patch = Role = object
    Counter = Library = Monitor = Pool = Runtime = Variables = object

"""Names for annotations. At run time each is `object`, and this module imports nothing.

Importing typing or collections.abc would take longer than the whole start-up hook may.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import (
        Callable,
        Collection,
        Generator,
        Iterable,
        Mapping,
        MutableMapping,
        Sequence,
    )
    from typing import Any, Final, Literal, NoReturn, Protocol

    Changes = Mapping[str, str | None]
    """New values of variables. None removes one."""
    Maker = Literal["export", "run", "apply"]
    """Which command or function made a plan."""
    Patch = Generator[tuple[tuple[Any, ...], dict[str, Any]] | None, Any, Any]
    """See `around` in libraries/patching.py."""
else:
    Any = Callable = Collection = Generator = Iterable = Mapping = MutableMapping = object
    Changes = Final = Maker = NoReturn = Patch = Protocol = Sequence = object

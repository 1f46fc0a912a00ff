"""Frozen, keyword-only records. Importing dataclasses would triple the cost of `apply()`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, ClassVar

    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Subclasses declare fields as annotated class attributes, with optional defaults."""

    if TYPE_CHECKING:
        _fields: ClassVar[tuple[str, ...]]
        _not_compared: ClassVar[tuple[str, ...]]
    _fields = ()
    _not_compared = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(name for name in cls.__annotations__ if name not in cls._fields)

    def __init__(self, **values: Any) -> None:
        for name in self._fields:
            vars(self)[name] = values.pop(name) if name in values else getattr(type(self), name)
        if values:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(values))}")

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**{**self._asdict(), **changes})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is read-only")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or other._fields != self._fields:
            return NotImplemented
        compared = (name for name in self._fields if name not in self._not_compared)
        return all(getattr(self, name) == getattr(other, name) for name in compared)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"

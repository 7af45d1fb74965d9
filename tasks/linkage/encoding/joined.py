"""A name for several columns that are read as one text."""

from collections.abc import Hashable
from typing import Any

from shoal._errors import InputError


class Joined(tuple[Hashable, ...]):
    """Columns whose values are put together with spaces. Users write it as a list."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(list(self))

    def __str__(self) -> str:
        return " & ".join(map(str, self))

    @classmethod
    def parts(cls, name: Hashable) -> tuple[Hashable, ...]:
        """Return the columns that a name stands for."""
        return name if isinstance(name, cls) else (name,)


def join_lists(reader: Any) -> None:
    """Take a list in a frozen dataclass's `column` or `right` for a `Joined`."""
    for argument in ("column", "right"):
        if isinstance(names := getattr(reader, argument), list):
            if not names or not all(isinstance(name, Hashable) for name in names):
                raise InputError(
                    f"{argument} must be a name or a list of names, not {names!r:.60}."
                )
            object.__setattr__(reader, argument, Joined(names))

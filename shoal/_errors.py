"""The error for bad input, and the checks of arguments that every layer makes."""

import errno
import math
from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """An argument or a file is wrong. The message names the cause and what to do."""


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or (
        getattr(error, "sqlite_errorname", None) == "SQLITE_FULL"
    )


def reason_of(error: BaseException) -> str:
    """Say why a file could not be used, to follow "Cannot write it: "."""
    if is_disk_full(error):
        over_quota = getattr(error, "errno", None) == errno.EDQUOT
        return "your disk quota is used up" if over_quota else "its disk is full"
    return (getattr(error, "strerror", None) or "").lower() or str(error)


def as_list(given: Any) -> list[Any]:
    """Return an argument that is one value, or several. A text is one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def one_of(name: str, value: T, choices: Iterable[object]) -> T:
    """Return the argument `name`, or refuse it."""
    if not isinstance(value, Hashable) or value not in list(choices):
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, not {value!r:.60}.")
    return value


def whole_number(name: str, value: object, minimum: int = 0, maximum: float = math.inf) -> int:
    """Return the argument `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {value:,}.")
    return int(value)


def real_number(
    name: str, value: object, minimum: float | None = None, *, exclusive: bool = False
) -> float:
    """Return the argument `name` as a finite float, or refuse it."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = math.inf if isinstance(value, int) and value.bit_length() > 1023 else float(value)
        high_enough = minimum is None or (number > minimum if exclusive else number >= minimum)
        if math.isfinite(number) and high_enough:
            return number
    bound = "" if minimum is None else f" {'above' if exclusive else 'of at least'} {minimum:g}"
    raise InputError(f"{name} must be a finite number{bound}, not {value!r}.")

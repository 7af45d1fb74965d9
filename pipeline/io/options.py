"""The settings under `shoal.tables`, with which a user settles an ambiguous file.

Workers have other settings, so a job takes the driver's along, and reads while `using` them.
"""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from shoal._errors import InputError, one_of, whole_number

NAMES = ("delimiter", "decimal", "date-order", "encoding", "sheet", "skip-rows")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_in_use: ContextVar[Mapping[str, Any]] = ContextVar("table settings")


class ReadingWarning(UserWarning):
    """A reader made a choice that the user should know of."""


def flag(name: str) -> str:
    """Name a setting in a message, for users of the command and of the library alike."""
    return f"--{name} (in Python, the setting shoal.tables.{name})"


def current() -> dict[str, Any]:
    """Return all the settings, checked."""
    values = delimiter(), decimal(), date_order(), encoding(), sheet(), skip_rows()
    return dict(zip(NAMES, values, strict=True)) | {"max-unpacked": max_unpacked()}


@contextmanager
def using(settings: Mapping[str, Any]) -> Iterator[None]:
    """Override some settings on this thread. Dask's configuration is the whole process's."""
    token = _in_use.set({**_in_use.get({}), **settings})
    try:
        yield
    finally:
        _in_use.reset(token)


def delimiter() -> str | None:
    if (given := _setting("delimiter")) is None:
        return None
    mark = _DELIMITER_NAMES.get(str(given).lower(), str(given))
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise InputError(
            f"{flag('delimiter')} must be tab, space or one ASCII character that is not a "
            f"quotation mark or a line end, not {given!r}."
        )
    return mark


def decimal() -> str | None:
    return _choice("decimal", (".", ","))


def date_order() -> str | None:
    return _choice("date-order", ("dmy", "mdy", "ymd"))


def encoding() -> str | None:
    if (given := _setting("encoding")) is None:
        return None
    try:
        "a".encode(given)  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{flag('encoding')} must be an encoding, such as cp1251 or shift_jis, not {given!r}."
        ) from None
    return codecs.lookup(given).name


def sheet() -> str | None:
    return None if (given := _setting("sheet")) is None else str(given)


def skip_rows() -> int | None:
    given = _setting("skip-rows")
    return None if given is None else whole_number(flag("skip-rows"), given)


def max_unpacked() -> Any:
    return _setting("max-unpacked", section="")


def _choice(name: str, choices: tuple[str, ...]) -> str | None:
    given = _setting(name)
    return None if given is None else one_of(flag(name), given, choices)


def _setting(name: str, section: str = "tables.") -> Any:
    from shoal._config import setting  # Late, since readers of plain text need no Dask.

    in_use = _in_use.get({})
    return in_use[name] if name in in_use else setting(section + name)

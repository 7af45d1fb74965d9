"""The settings under `shoal.tables`, with which a user settles an ambiguous file.

Read tables on the driver. Workers have other settings, and a checkpoint notices a changed setting
only through the values that were read with it.
"""

import codecs
from typing import Any

from shoal._errors import InputError, one_of, whole_number

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class ReadingWarning(UserWarning):
    """A reader made a choice that the user should know of."""


def flag(name: str) -> str:
    """Name a setting in a message, for users of the command and of the library alike."""
    return f"--{name} (in Python, the setting shoal.tables.{name})"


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


def _choice(name: str, choices: tuple[str, ...]) -> str | None:
    given = _setting(name)
    return None if given is None else one_of(flag(name), given, choices)


def _setting(name: str) -> Any:
    from shoal._config import setting  # Late, since readers of plain text need no Dask.

    return setting(f"tables.{name}")

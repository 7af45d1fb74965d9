"""Finding a column by its name, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables.invisible import ZERO_WIDTH


def find_column(frame: pd.DataFrame, name: Any, source: object) -> Any:
    """Return the frame's own label for the column `name`, overlooking case and spacing."""
    if name in frame.columns:
        return name
    if found := matched([name], frame.columns):
        return found[name]
    is_below = any(_plain(name) == _plain(cell) for cell in frame.iloc[:30, :100].to_numpy().flat)
    hint = " If the header is further down, give the lines above it with --skip-rows."
    raise no_column(name, list(frame.columns), source, hint * is_below)


def matched(wanted: Iterable[Any], own: Collection[Any]) -> dict[Any, Any]:
    """Return the name in `own` of each wanted column that is there, and is not in doubt."""
    wanted, present = list(wanted), set(own)
    found = {name: name for name in wanted if name in present}
    alike: dict[str, list[Any]] = {}
    for name in own if len(found) < len(wanted) else ():
        if name not in found:
            alike.setdefault(_plain(name), []).append(name)
    for name in wanted:
        if name not in found and len(alike.get(_plain(name), ())) == 1:
            (found[name],) = alike.pop(_plain(name))
    return {name: found[name] for name in wanted if name in found}


def no_column(name: Any, names: list[Any], source: object, hint: str = "") -> InputError:
    shown = ", ".join(repr(column)[:80] for column in names[:20]) + ", ..." * (len(names) > 20)
    if len(names) == 1 and _plain(name) in _plain(names[0]):
        hint = " If that is several, give what separates them with --delimiter."
    return InputError(f"{source} has no column {name!r}. Its columns are {shown}.{hint}")


def _plain(name: object) -> str:
    return re.sub(rf"[\s_{ZERO_WIDTH}-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()

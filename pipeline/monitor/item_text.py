"""An item as text, with as little left out as there is room for."""

import reprlib
from pathlib import PurePath
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.errors import describe


def in_full(item: Any, room: int) -> str:
    """A name or a path is given as it is, so that a list of them can be run again."""
    try:
        if isinstance(item, str | PurePath):
            return str(item)
        if rows := _rows_of(item, room):
            return f"{describe(item)}\n{rows}"
        return _Full(room).repr(item)
    except Exception:
        return f"({type(item).__name__}, which cannot be shown)"


def _rows_of(item: Any, room: int) -> str:
    """Tables and arrays would show only their corners."""
    if is_a(item, "pandas", "DataFrame", "Series"):
        count = room // (8 * max(item.shape[1:] or (1,)) or 1)
        return str(item.head(count).to_csv()) + "…" * (len(item) > count)
    if is_a(item, "numpy", "ndarray") and item.ndim:
        import numpy as np

        return np.array2string(item, threshold=room // 8)
    return ""


class _Full(reprlib.Repr):
    def __init__(self, room: int) -> None:
        super().__init__()
        self.maxtuple = self.maxlist = self.maxdict = self.maxset = self.maxfrozenset = room // 3
        self.maxstring = self.maxlong = self.maxother = self._room = room

    def repr1(self, x: Any, level: int) -> str:
        if (room := self._room) <= 0:
            return "…"
        text = super().repr1(x, level)
        self._room = room - len(text)
        return text

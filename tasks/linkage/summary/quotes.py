"""The compared values of the records that a summary shows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from shoal.tasks.linkage.comparisons.definitions import columns_of, labelled
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.summary.outline import Outline

_CHARACTERS = 2000


class Quotes:
    """`tables` has an outline's `quoted_rows`. No column that was not compared is read."""

    def __init__(self, outline: Outline, tables: Tables) -> None:
        self._outline, self._tables, self._rows = outline, tables, outline.quoted_rows
        self._comparisons = labelled(outline.model.settings.comparisons)
        #: Of each comparison, the left table's columns and the right one's.
        self._columns = [
            [[x for use in columns_of(each) for x in tables.labels(*use)[side]] for side in (0, 1)]
            for each in self._comparisons.values()
        ]
        # Each column is shown once, and alone if any comparison reads it alone.
        self._seen: set[tuple[int, Hashable]] = set()
        self._shown = [False] * len(self._columns)
        for number, sides in sorted(enumerate(self._columns), key=lambda x: sum(map(len, x[1]))):
            self._shown[number] = not _sided(sides) <= self._seen
            self._seen |= _sided(sides)

    def fields(self) -> list[dict[str, Any]]:
        """Describe each comparison. One that is not `shown` reads what others show."""
        return [
            {
                "name": str(name),
                "columns": " / ".join(dict.fromkeys(", ".join(map(str, own)) for own in sides)),
                "shown": shown,
                "whole": len(sides[0]) > 2 and _sided(sides) == self._seen,
            }
            for name, sides, shown in zip(
                self._comparisons, self._columns, self._shown, strict=True
            )
        ]

    def record(self, number: int, side: int | None = None) -> dict[str, Any]:
        """Return a record's id, and its values as a pair's first `side` or its second is read."""
        first_right = self._outline.size.rows[0]
        table = int(number >= first_right)
        row = np.searchsorted(self._rows[table], number - table * first_right)
        frame, side = self._tables.frames[table], table if side is None else side
        values = [
            " · ".join(filter(None, (_text(frame[x].iloc[row]) for x in sides[side])))
            if shown
            else None
            for sides, shown in zip(self._columns, self._shown, strict=True)
        ]
        return {"id": self._outline.ids[number], "table": table, "values": values}


def _sided(sides: list[list[Hashable]]) -> set[tuple[int, Hashable]]:
    return {(side, label) for side, own in enumerate(sides) for label in own}


def _text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    text = str(value.tolist() if isinstance(value, np.ndarray) else value).strip()
    more = len(text) - _CHARACTERS
    return f"{text[:_CHARACTERS]}… ({more:,} more characters)" if more > 0 else text

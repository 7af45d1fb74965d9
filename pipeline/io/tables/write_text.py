"""CSV and JSON Lines, written a row or a frame at a time.

Arrow's CSV writer is of no use here: it quotes all text or none, and writes 1.0 as 1.
"""

import re
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pandas as pd

from shoal.pipeline.exact.plain import json_text, jsonable
from shoal.pipeline.io.tables.escapes import escaped
from shoal.pipeline.io.tables.write_parquet import Names

_FLOATS = (float, np.floating)


class CsvWriter:
    """Its text runs no formula in a spreadsheet, and `read_table` reads it back as it was."""

    def __init__(self, text: IO[str], delimiter: str) -> None:
        self._text, self._delimiter = text, delimiter
        self._has_started = False

    def write(self, names: Names, cells: list[Any]) -> None:
        self._start(names, len(cells))
        self._write_line(map(self._field, cells))

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        self._start(names, frame.shape[1])
        for row in zip(*(self._fields(column) for _, column in frame.items()), strict=True):
            self._write_line(row)

    def finish(self, names: Names) -> None:
        self._start(names, len(names or ()))

    def _start(self, names: Names, width: int) -> None:
        if not self._has_started:
            self._has_started = True
            # A reader that has to find the delimiter tries more of them on a single column.
            marks = '"\n\r\t;,' + self._delimiter + ("|: " if width == 1 else "")
            self._has_mark = re.compile(f"[{re.escape(marks)}]").search
            if names:
                self._write_line(map(self._field, names))

    def _write_line(self, fields: Iterable[str]) -> None:
        self._text.write((self._delimiter.join(fields) or '""') + "\n")  # Readers skip blank lines.

    def _fields(self, column: pd.Series) -> Iterable[str]:
        if column.dtype.kind == "f" and column.dtype != np.float64:
            # As Python's floats, they would be written with digits that they never had.
            return map(self._field, column.to_numpy(na_value=np.nan))
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"
        return map(str if is_plain else self._field, column.tolist())

    def _field(self, cell: Any) -> str:
        if type(cell) is not str:
            if type(cell) is int or isinstance(cell, _FLOATS):
                return str(cell) if cell == cell else ""
            cell = jsonable(cell)
            if isinstance(cell, list | dict):
                cell = json_text(cell, ensure_ascii=False)
            elif not isinstance(cell, str):
                return "" if cell is None else str(cell)
        text = escaped(cell)
        if self._has_mark(text) or text != text.strip():  # A reader would trim it.
            return '"' + text.replace('"', '""') + '"'
        return text


class JsonLinesWriter:
    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def write(self, names: Names, cells: list[Any]) -> None:
        row = cells if names is None else dict(zip(names, cells, strict=True))
        self._text.write(json_text(jsonable(row)) + "\n")

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        for row in frame.itertuples(index=False, name=None):
            self.write(names, list(row))

    def finish(self, names: Names) -> None:
        pass

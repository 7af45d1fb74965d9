"""CSV and JSON Lines, written a row or a frame at a time.

Arrow's CSV writer is of no use here: it quotes all text or none, and writes 1.0 as 1.
"""

import re
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.exact.plain import json_text, jsonable
from shoal.pipeline.io.tables.escapes import escaped
from shoal.pipeline.io.tables.write_parquet import Names

_FLOATS = (float, np.floating)
_FEW_ROWS = 32


class CsvWriter:
    """Its text runs no formula in a spreadsheet, and `read_table` reads it back as it was."""

    def __init__(self, text: IO[str], delimiter: str) -> None:
        self._text, self._delimiter = text, delimiter
        self._has_started = False

    def write(self, names: Names, cells: list[Any]) -> None:
        self._start(names, len(cells))
        self._write_lines([map(self._field, cells)])

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        self._start(names, frame.shape[1])
        if len(frame) > _FEW_ROWS and frame.shape[1] > 1 and all(map(_is_number, frame.dtypes)):
            cells = [_digits(column.to_numpy(), self._field) for _, column in frame.items()]
            delimiter, end = (pa.scalar(x, pa.large_string()) for x in (self._delimiter, "\n"))
            lines = pc.binary_join_element_wise(*cells, delimiter)
            whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
            self._text.write(pc.binary_join(whole, end)[0].as_py() + "\n")
            return
        columns = [_spelled(column, self._field) for _, column in frame.items()]
        self._write_lines(zip(*columns, strict=True))

    def finish(self, names: Names) -> None:
        self._start(names, len(names or ()))

    def _start(self, names: Names, width: int) -> None:
        if not self._has_started:
            self._has_started = True
            # A reader that has to find the delimiter tries more of them on a single column.
            marks = '"\n\r\t;,' + self._delimiter + ("|: " if width == 1 else "")
            self._has_mark = re.compile(f"[{re.escape(marks)}]").search
            if names:
                self._write_lines([map(self._field, names)])

    def _write_lines(self, rows: Iterable[Iterable[str]]) -> None:
        join = self._delimiter.join
        self._text.write("".join([(join(x) or '""') + "\n" for x in rows]))  # Readers skip blanks.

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
        self._text.write(_json(row) + "\n")

    def write_frame(self, names: Names, frame: pd.DataFrame) -> None:
        # JSON has no float32, so each is written with the digits of its exact value.
        wide = (x.astype(float) if x.dtype.kind == "f" else x for _, x in frame.items())
        columns = [_spelled(column, _json) for column in wide]
        keys = (
            [f"{_json(name)}: ".replace("%", "%%") for name in names]
            if names
            else [""] * len(columns)
        )
        line = ("{%s}\n" if names else "[%s]\n") % ", ".join(f"{key}%s" for key in keys)
        self._text.write("".join(map(line.__mod__, zip(*columns, strict=True))))

    def finish(self, names: Names) -> None:
        pass


def _json(cell: Any) -> str:
    return json_text(jsonable(cell))


def _spelled(column: pd.Series, spell: Callable[[Any], str]) -> Iterable[str]:
    """Return `spell` of each cell, without a call for each where the column's type allows."""
    dtype = column.dtype
    if isinstance(dtype, pd.StringDtype | pd.CategoricalDtype) and len(column) > _FEW_ROWS:
        codes, distinct = pd.factorize(column)
        return np.array([*map(spell, distinct.tolist()), spell(None)], object)[codes].tolist()
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufM":
        return map(
            spell, column.to_numpy(na_value=np.nan) if dtype.kind == "f" else column.tolist()
        )
    values = column.to_numpy()
    if dtype.kind == "b":
        return np.array([spell(False), spell(True)], object)[values.astype(np.intp)].tolist()
    if dtype.kind == "M":
        return _spelled_times(values, spell)
    if len(values) > _FEW_ROWS and _is_number(dtype):
        return _digits(values, spell).to_numpy(zero_copy_only=False).tolist()
    return _one_by_one(values, spell)


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.isnative and dtype.char in "bhilqBHILQfd"


def _digits(values: np.ndarray, spell: Callable[[Any], str]) -> pa.Array:
    """Return `_one_by_one`, by Arrow. Its digits are the same, but not its points and exponents."""
    texts = pa.array(values).cast(pa.large_string())
    if values.dtype.kind != "f":
        return texts
    with np.errstate(invalid="ignore"):
        is_odd = ~((abs(values) > 2e-4) & (abs(values) < 1e6) & (values != np.floor(values)))
    others = pa.array(_one_by_one(values[is_odd], spell), texts.type)
    return pc.replace_with_mask(texts, is_odd, others)


def _one_by_one(values: np.ndarray, spell: Callable[[Any], str]) -> list[str]:
    dtype = values.dtype
    # As Python's floats, narrower ones would be written with digits that they never had.
    texts = list(map(str, values if dtype.kind == "f" and dtype != np.float64 else values.tolist()))
    for row in np.flatnonzero(~np.isfinite(values)):
        texts[row] = spell(values[row])
    return texts


def _spelled_times(values: np.ndarray, spell: Callable[[Any], str]) -> list[str]:
    """Write as `isoformat` does, with a fraction only where there is one."""
    texts = np.full(len(values), None)
    left = ~np.isnat(values)
    for unit in ("s", "us", "ns"):
        rows = np.flatnonzero(left)
        rows = rows[values[rows].astype(f"M8[{unit}]") == values[rows]]
        texts[rows], left[rows] = np.datetime_as_string(values[rows], unit), False
    quote, _, _ = spell("0:0").partition("0")  # All times are quoted alike.
    return [spell(None) if text is None else f"{quote}{text}{quote}" for text in texts.tolist()]

"""The one table reader and writer behind every command."""

import csv
import gzip
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shoal.cluster.errors import InputError
from shoal.pipeline.data.atomic import atomic_write
from shoal.pipeline.data.text import read_bytes, to_utf8

#: Spellings of a missing value. The reader keeps them, because in an id column they are ids.
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_ROWS = 200
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class _Layout(NamedTuple):
    separator: str
    width: int
    title_lines: int


def read_table(path: str | os.PathLike[str], *, header: bool | None = True) -> pd.DataFrame:
    """Read delimited text or Parquet, recognising the separator, the encoding and a title.

    Cells of text files stay text, so `007` survives; see `to_numbers`. Blank cells are missing,
    and empty rows are dropped. With `header=None`, the first row is the header unless it holds a
    number. Without a header, columns are named "1", "2" and so on.
    """
    content = read_bytes(path)
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        try:
            return pd.read_parquet(io.BytesIO(content))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
    content = to_utf8(content, path)
    layout = _layout(content, path)
    columns = [_tidy(column) for column in _parse(content, layout, path)]
    frame = pa.table(columns, names=[str(n + 1) for n in range(layout.width)]).to_pandas()
    frame = frame.dropna(how="all")
    if frame.empty:
        raise InputError(f"Cannot read {path}: it has no rows.")
    first_row = frame.iloc[0]
    if header is None:
        header = not any(re.fullmatch(_NUMBER, cell) for cell in first_row.dropna())
    if header:
        frame = frame.dropna(axis="columns", how="all")  # Left by trailing separators.
        names = [name if pd.isna(first_row[name]) else first_row[name] for name in frame.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
        frame = frame.iloc[1:].set_axis(names, axis="columns")
    return frame.reset_index(drop=True)


def find_column(frame: pd.DataFrame, name: Any, source: object) -> Any:
    """Return the frame's own label for the column `name`, overlooking case and spacing."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if _plain(column) == _plain(name)]
    if len(alike) == 1:
        return alike[0]
    shown = ", ".join(repr(column) for column in frame.columns[:20])
    more = ", ..." if len(frame.columns) > 20 else ""
    raise InputError(f"{source} has no column {name!r}. Its columns are {shown}{more}.")


def to_numbers(column: pd.Series, source: object) -> np.ndarray:
    """Return a column as float64, with NaN for missing cells. Decimal commas are understood."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    text = column.mask(column.isin(MISSING_WORDS)).astype("string[pyarrow]")
    text = text.str.replace("\N{MINUS SIGN}", "-", regex=False)

    def refuse(rows: pd.Series, problem: str) -> InputError:
        row = int(np.argmax(rows.to_numpy(bool, na_value=False)))
        return InputError(
            f"{source}, column {column.name!r}, row {row + 1}: {column.iloc[row]!r} {problem}."
        )

    commas = text.str.contains(",", regex=False)
    if commas.any():
        grouped = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
        if not grouped[commas.fillna(False)].all():
            text = text.str.replace(",", ".", regex=False)
        elif text.str.contains(r"\.|,\d{3},").any():
            text = text.str.replace(",", "", regex=False)
        else:
            raise refuse(commas, "may have a decimal or a thousands comma. Write it without one")
    wrong = ~text.str.fullmatch(_NUMBER)
    if wrong.any():
        raise refuse(wrong, "is not a number")
    return np.array(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False))


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV or Parquet by the file's suffix, whole or not at all, without the index.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table`
    removes.
    """
    name = Path(path).name.lower()
    with atomic_write(path) as file:
        if name.endswith(".parquet"):
            frame.to_parquet(file, index=False)
            return
        safe = pd.DataFrame({n: _disarm(frame.iloc[:, n]) for n in range(frame.shape[1])})
        safe.columns = _disarm(pd.Series(frame.columns, dtype=object))
        separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        content = safe.to_csv(sep=separator, index=False, lineterminator="\n").encode()
        file.write(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)


def disarmed(text: str) -> str:
    """Return one cell's text as `write_table` writes it."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def _disarm(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.astype("string")
    risky = text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER)
    return text.mask(risky.fillna(False), "'" + text)


def _tidy(column: Any) -> Any:
    column = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, f"^'({_FORMULA})", r"\1")
    return pc.if_else(pc.equal(column, ""), None, column)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of lines before it."""
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines_before = 0
    for row in reader:
        if any(cell.strip() for cell in row):
            yield lines_before, row
        lines_before = reader.line_num


def _layout(content: bytes, path: object) -> _Layout:
    """Choose the separator that cuts the first rows most evenly."""
    sample = content[: 1 << 17].decode(errors="ignore")
    layouts: list[tuple[tuple[float, bool], _Layout]] = []
    for separator in _SEPARATORS:
        rows = list(islice(_rows(sample, separator), _SAMPLE_ROWS))
        if not rows:
            continue
        width, count = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0]
        # A title fills one cell, and a spreadsheet may pad it to the table's width.
        titles = 0
        while titles < min(10, len(rows) - 1) and width > 1 and _is_title(rows[titles][1], width):
            titles += 1
        evenness = min(1, count / (len(rows) - titles))
        if width > 1 and (separator != " " or (evenness == 1 and not titles and not layouts)):
            # A wrong separator can look even by taking the header for a title.
            score = round(evenness, 1), evenness == 1 and not titles
            layouts.append((score, _Layout(separator, width, rows[titles][0])))
    if layouts:
        return max(layouts, key=lambda scored: scored[0])[1]
    if not sample.strip():
        raise InputError(f"Cannot read {path}: it is empty.")
    return _Layout(",", 1, 0)


def _is_title(row: list[str], width: int) -> bool:
    only_first_cell = not any(cell.strip() for cell in row[1:])
    return only_first_cell or (row[0].startswith("#") and len(row) != width)


def _parse(content: bytes, layout: _Layout, path: object) -> list[Any]:
    """Return the columns as Arrow text, by Arrow's parser unless the file needs more care."""
    names = [str(number) for number in range(layout.width)]
    spaced_quotes = f'{layout.separator} "'.encode() in content
    if layout.separator != " " and not spaced_quotes and content.count(b'"') % 2 == 0:
        try:
            return pyarrow.csv.read_csv(
                io.BytesIO(content),
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.title_lines),
                pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ).columns
        except pa.ArrowInvalid:
            pass  # The slower parser below accepts more, and can name the line.
    rows = []
    # An unclosed quote swallows the rest of the file, and this last row with it.
    text, end = content.decode() + "\n", "\uffff"
    try:
        for lines_before, row in _rows(text + end, layout.separator):
            where = f"{path}, line {lines_before + 1}"
            if lines_before < layout.title_lines or row == [end]:
                continue
            if row[-1].endswith(end):
                raise InputError(f"{where}: a quotation mark is never closed.")
            if len(row) < layout.width or any(cell.strip() for cell in row[layout.width :]):
                raise InputError(f"{where}: {len(row)} fields, but the table has {layout.width}.")
            rows.append(row)
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}. Is a quotation mark left open?") from None
    return [pa.array([row[n] for row in rows], pa.string()) for n in range(layout.width)]

"""Reading a table whole, in whichever form it was saved."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.exact.plain import has_labels
from shoal.pipeline.io.patterns.syntax import Spec
from shoal.pipeline.io.tables import csv, excel, json_lines, read_parquet
from shoal.pipeline.io.tables.cell_types import total_at
from shoal.pipeline.io.tables.contents import Contents, Request
from shoal.pipeline.io.tables.dialect import after_any_lines, find_dialect
from shoal.pipeline.io.tables.extra_rows import MARGIN_ROWS, footer, rows_of, warn_of
from shoal.pipeline.io.tables.files import unzipped
from shoal.pipeline.io.tables.formats import format_of
from shoal.pipeline.io.tables.header import as_cells, find_header, without_empty_rows
from shoal.pipeline.io.tables.listing import Listed, list_table
from shoal.pipeline.io.tables.numbers import DECIMAL_HINT
from shoal.pipeline.io.tables.unify import joined_names, unify
from shoal.pipeline.io.text import read_bytes, recoded

#: The `attrs` of a table whose file stores its types.
TYPED = {"shoal.typed": True}


class _Typed(NamedTuple):
    """A file that stores its types."""

    contents: Contents
    rows: range
    #: Gives the columns, once the types of the whole table are known.
    read: Callable[[dict[str, pa.DataType]], pa.Table]


def read_table(
    source: Spec,
    *,
    header: bool | None = True,
    parse: Callable[[bytes, str], pd.DataFrame | None] = lambda content, url: None,
) -> pd.DataFrame:
    """Read a file, a folder, a pattern or a URL as one table, as the settings `shoal.tables` say.

    In delimited text and workbooks, cells stay text, so `007` survives; see `to_numbers` and
    `to_times`. Blank cells are missing. Titles, empty rows, units and totals are dropped. With
    `header=None`, the first row is the header unless it holds a number. Without a header, columns
    are named "1", "2" and so on.

    `parse` is offered each file's content first, for a workload's own formats.
    """
    files, found = list_table(source), []
    for file in files:
        own = parse(content := read_bytes(file.url), file.url)
        found.append(_parsed(content, file.url, header) if own is None else own)
    return _joined(files, found, source)


def parse_table(content: bytes, source: object, *, header: bool | None = True) -> pd.DataFrame:
    """Do as `read_table` does, given one file's content. `source` names it in errors."""
    return _joined([Listed(str(source))], [_parsed(content, source, header)], source)


def is_typed(frame: pd.DataFrame) -> bool:
    """Say whether `read_table` gave the types that the file stored, and not text for all."""
    return TYPED.keys() <= frame.attrs.keys()


def text_attrs(hints: set[str | None]) -> dict[str, Any]:
    """Return the `attrs` of a table of text, given what its files say of their decimal marks."""
    hint = (
        "both" if hints >= {",", None} else "," if "," in hints else "?" if "?" in hints else None
    )
    return {DECIMAL_HINT: hint} if hint else {}


def refuse_mixed(typed: dict[bool, str]) -> None:
    """Refuse a table's files, given one that stores types and one that does not, if there are."""
    if len(typed) > 1:
        raise InputError(
            f"{typed[True]} stores types, and {typed[False]} does not, so they are not one table. "
            "Give a pattern, such as FOLDER/*.parquet, that leaves one of them out."
        )


def _parsed(content: bytes, source: object, header: bool | None) -> pd.DataFrame | _Typed:
    own = format_of(content := unzipped(content, source), source)
    if own == "parquet":
        contents, table, rows = read_parquet.read_whole(content, source)
        return _Typed(contents, rows, lambda types: table)
    if own == "workbook":
        return _of_cells(as_cells(excel.read_columns(content, source)), ",", header, source)
    content = recoded(content, source)
    if own == "json":
        count, columns = json_lines.find_columns(content, source)
        types = {name: column.type for name, column in columns.items()}
        contents = Contents(list(columns), columns)
        return _Typed(
            contents, range(count), lambda to: json_lines.parse(content, types, to, source)
        )
    dialect = find_dialect(content, source, header)
    rows_text = content[after_any_lines(content, dialect.title_lines) :]
    cells, _ = csv.read_columns(rows_text, dialect, source, dialect.title_lines)
    return _of_cells(cells, dialect.delimiter, header, source)


def _of_cells(
    cells: list[Any], delimiter: str, header: bool | None, source: object
) -> pd.DataFrame:
    cells = without_empty_rows(cells)
    top = find_header(cells, delimiter, header, source)
    cells, hint = [column[top.rows :] for column in cells], top.decimal_hint
    rows = len(cells[0])
    names = top.names([column.null_count < rows for column in cells], source)
    cells = [cells[number] for number in names]
    ending = rows_of(cells, max(0, rows - MARGIN_ROWS), rows)
    left_out, remarks = footer(ending, rows, lambda n, row: total_at(lambda: [cells[n]], row, hint))
    warn_of([*top.remarks, *remarks], source)
    frame = pa.table(cells, names=list(names.values()))[: rows - left_out].to_pandas()
    frame.attrs = text_attrs({hint})
    return frame


def _joined(files: list[Listed], found: list[Any], source: object) -> pd.DataFrame:
    typed = {isinstance(own, _Typed): file.url for file, own in zip(files, found, strict=True)}
    refuse_mixed(typed)
    return _of_typed(files, found, source) if True in typed else _of_frames(files, found)


def _of_typed(files: list[Listed], found: Sequence[_Typed], source: object) -> pd.DataFrame:
    contents = [replace(own.contents, pieces=[own]) for own in found]
    schema, places = unify(files, contents, Request(), source, read_parquet.declared(files))
    frames = [
        schema.frame(own.read(schema.types_in(place)), place, own.rows, file.url)
        for file, own, place in zip(files, found, places, strict=True)
    ]
    is_numbered = not any(has_labels(frame.index) for frame in frames)
    frame = exact.concat(frames, ignore_index=is_numbered) if frames[1:] else frames[0]
    frame.attrs = TYPED
    return frame


def _of_frames(files: list[Listed], frames: list[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1 and not files[0].keys:
        return frames[0]
    names, renames = joined_names(files, [list(frame.columns) for frame in frames])
    attrs = text_attrs({frame.attrs.get(DECIMAL_HINT) for frame in frames})
    text = pa.array([], pa.string()).to_pandas().dtype
    for number, (file, frame, rename) in enumerate(zip(files, frames, renames, strict=True)):
        keys = {k: pd.Series(x, frame.index, text) for k, x in file.keys if k not in frame}
        frames[number] = frame.assign(**keys).rename(columns={x: k for k, x in rename.items()})
    joined = exact.concat(frames, objects=True, ignore_index=True).reindex(columns=names)
    joined.attrs = attrs
    return joined

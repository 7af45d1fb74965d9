"""A folder such as `year=2024` for each value of some columns, whose files then lack those."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shoal._errors import InputError
from shoal.pipeline.errors import describe
from shoal.pipeline.io.tables.write_layout import Column, Layout, field_name, schema_of

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME_BYTES = 255
_LIKE_AN_INTEGER = re.compile(r"-?\d+|0[xX][0-9a-fA-F]+")
_WITH_A_NAME = (
    *(pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    *(pa.types.is_date, pa.types.is_timestamp, pa.types.is_null),
)


def checked_names(partition_on: Any) -> list[str]:
    names = partition_on if isinstance(partition_on, list | tuple) else [partition_on]
    if partition_on is None:
        return []
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise InputError(
            "partition_on must be the name of a column, or a list of different names, "
            f"not {describe(partition_on)}."
        )
    return list(names)


def layout_in_files(layout: Layout, by: list[str]) -> Layout:
    """Return the layout without the columns `by`, or raise `ValueError` if they name no folders."""
    found = _by_name(layout)
    for name in by:
        if name not in found:
            raise ValueError(f"it has no column {name!r} for partition_on: {describe(list(found))}")
        if not (_is_text(found[name]) or any(test(found[name].type) for test in _WITH_A_NAME)):
            raise ValueError(f"column {name!r} is {found[name].type}, which cannot name a folder")
    if len(found) == len(by):
        raise ValueError("partition_on takes all the columns, and leaves none for the files")
    kept = [column for name, column in found.items() if name not in by]
    count = sum(field_name(column.label) not in by for column in layout.columns)
    return layout._replace(columns=tuple(kept[:count]), levels=tuple(kept[count:]))


def split(table: pa.Table, layout: Layout, by: list[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield each folder's name and rows, which keep their order."""
    keys = {str(number): _texts(table[name]) for number, name in enumerate(by)}
    numbered = pa.table(keys | {"row": np.arange(table.num_rows)})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    places, schema = groups["row_list"].combine_chunks(), schema_of(layout_in_files(layout, by))
    rest = pa.table(table.drop_columns(by).take(places.flatten()).columns, schema=schema)
    bounds = places.offsets.to_pylist()
    for number, values in enumerate(zip(*(groups[key].to_pylist() for key in keys), strict=True)):
        name = "".join(f"{_folder(*pair)}/" for pair in zip(by, values, strict=True))
        yield name, rest.slice(bounds[number], bounds[number + 1] - bounds[number])


def schema_file(layout: Layout, by: list[str]) -> bytes:
    """Return the whole schema, as readers can apply it: they get no categories from folders."""
    schema, sink = schema_of(layout), pa.BufferOutputStream()
    for name in (name for name in by if _by_name(layout)[name].categories):
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
    pq.write_metadata(schema, sink)
    return bytes(sink.getvalue())


def folder_for_text(folders: list[str], layout: Layout, by: list[str]) -> str | None:
    """Readers take codes such as 007 for numbers, unless some folder has text. It needs no rows."""
    columns, chosen = _by_name(layout), folders[0].split("/")
    for place, name in enumerate(by):
        values = {folder.split("/")[place].partition("=")[2] for folder in folders} - {_MISSING}
        if _is_text(columns[name]) and all(map(_LIKE_AN_INTEGER.fullmatch, values)):
            chosen[place] = _folder(name, "no-rows")
    return None if (folder := "/".join(chosen)) == folders[0] else folder


def _by_name(layout: Layout) -> dict[str, Column]:
    return dict(zip(schema_of(layout).names, (*layout.columns, *layout.levels), strict=True))


def _is_text(column: Column) -> bool:
    return bool(column.categories) or column.type in (pa.string(), pa.large_string())


def _texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())


def _folder(name: str, value: str | None) -> str:
    if value == _MISSING:
        raise ValueError(f"column {name!r} has the text {value}, which would be read as missing")
    # Readers pass over a name that starts with a dot or an underscore.
    key = re.sub(r"^[._]", lambda first: f"%{ord(first[0]):02X}", quote(name, safe=""))
    folder = f"{key}={_MISSING if value is None else quote(value, safe='')}"
    if len(folder) > _LONGEST_NAME_BYTES:
        raise ValueError(f"column {name!r} has {describe(value)}, too long for a folder's name")
    return folder

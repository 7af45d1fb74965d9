"""One schema for all of a table's files, and the DataFrame that a part gives under it."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.exact import NoCommonType, arrow
from shoal.pipeline.exact.columns import nullable, unified
from shoal.pipeline.io.tables.cell_types import LARGEST_EXACT, TEXT, examples_of, spelling_of, typed
from shoal.pipeline.io.tables.listing import Listed
from shoal.pipeline.io.tables.names import matched, no_column
from shoal.pipeline.io.tables.numbers import to_times

_UNNAMED_LEVEL = "__index_level_"


class Request(NamedTuple):
    """What is asked of a table."""

    columns: tuple[str, ...] | None = None
    #: The types of some columns, or the one of all.
    types: Mapping[str, pa.DataType] | pa.DataType | None = None
    header: bool | None = True
    batch_bytes: int = 0

    @property
    def named(self) -> list[Sequence[str]]:
        return [self.columns or (), list(self.types) if isinstance(self.types, Mapping) else ()]

    def is_among(self, names: Sequence[str]) -> bool:
        return all(len(matched(asked, names)) == len(asked) for asked in self.named)

    def chosen(self, names: Sequence[str]) -> dict[str, pa.DataType | None]:
        """Return those of a file's columns that are asked for, each with its type if that is."""
        wanted = names if self.columns is None else matched(self.columns, names).values()
        if not isinstance(self.types, Mapping):
            return dict.fromkeys(wanted, self.types)
        types = {own: self.types[name] for name, own in matched(self.types, names).items()}
        return {name: types.get(name) for name in wanted}


class Column(NamedTuple):
    """What one file has in a column."""

    type: pa.DataType
    has_values: bool = True
    has_gaps: bool = False
    #: Where a float would round one of its integers: (), or the names that lead into a struct.
    long: frozenset[tuple[str, ...]] = frozenset()
    #: Whether its values can be given as text, if no other type holds all the files'.
    has_spelling: bool = True
    #: Its dictionaries, if it is categorical.
    categories: tuple[pa.Array, ...] = ()
    #: What pandas wrote of it.
    note: dict[str, Any] | None = None
    #: Why it cannot be read, unless as text.
    problem: str | None = None


@dataclass(frozen=True)
class Contents:
    """What one file holds."""

    #: All its columns' names, and those columns that were asked for.
    names: list[str]
    columns: dict[str, Column]
    #: Each has `rows`, and can `read` them.
    pieces: Sequence[Any] = ()
    #: The columns that are pandas' index, and what pandas wrote of the columns' labels.
    index: tuple[str, ...] = ()
    labels: list[Any] = field(default_factory=list)
    remarks: Sequence[str] = ()

    def with_pieces(self, pieces: Sequence[Any]) -> "Contents":
        return replace(self, pieces=pieces)


class Place(NamedTuple):
    """How a file stands in its table."""

    #: The file's own name for each of the table's columns that it has.
    names: dict[str, str]
    #: A value for each of those that its folders give it.
    keys: dict[str, str | None]


class Schema(NamedTuple):
    #: With what pandas needs to restore its own types and its index.
    arrow: pa.Schema
    categories: dict[str, pa.Array]

    def types_in(self, place: Place) -> dict[str, pa.DataType]:
        return {own: self.arrow.field(name).type for name, own in place.names.items()}

    def frame(self, own: pa.Table, place: Place, rows: range, source: str) -> pd.DataFrame:
        """Return some rows of a file, which are numbered as `rows` unless they have labels."""
        columns = []
        for name, to in zip(self.arrow.names, self.arrow.types, strict=True):
            if name in place.keys:
                key = self._fitted(_key_column(place.keys[name], to), name, rows, source)
                columns.append(key.take(np.zeros(len(rows), np.int8)))
            else:
                column = own[place.names[name]] if name in place.names else pa.nulls(len(rows))
                columns.append(self._fitted(column, name, rows, source))
        table = pa.Table.from_arrays(columns, schema=self.arrow)
        frame = table.to_pandas(use_threads=False, integer_object_nulls=True)
        if not self.arrow.pandas_metadata["index_columns"]:
            frame.index = pd.RangeIndex(rows.start, rows.stop, rows.step)
        return frame

    def _fitted(self, column: Any, name: str, rows: range, source: str) -> Any:
        to = self.arrow.field(name).type
        try:
            if name in self.categories:
                return _coded(column, self.categories[name], to)
            if pa.types.is_timestamp(to) and is_text(column.type):
                column = pa.array(to_times(column.to_pandas().rename(name), source, rows.start))
            return column if column.type == to else arrow.cast(column, to)
        except pa.ArrowException as error:
            raise InputError(f"{source}, column {name!r} does not fit {to}: {error}.") from None


def unify(
    files: Sequence[Listed], contents: Sequence[Contents], request: Request, source: object
) -> tuple[Schema, list[Place]]:
    """Return the schema that holds every file's values, or refuse the files."""
    known, renames = joined_names(files, [own.names for own in contents])
    index = contents[0].index if all(x.index == contents[0].index for x in contents) else ()
    numbering = {name for own in contents for name in own.index if _only_numbers_rows(name, own)}
    known = [name for name in known if name in index or name not in numbering]
    names = _asked_names(known, index, request, source)
    types = request.chosen(list(names)) if request.types is not None else {}
    places, found = [], {name: dict[str, Column]() for name in names}
    for file, own, rename in zip(files, contents, renames, strict=True):
        places.append(place := Place({}, {}))
        keys = dict(file.keys)
        for name, known_as in names.items():
            if (own_name := rename.get(known_as)) in own.columns:
                place.names[name], column = own_name, own.columns[own_name]
            elif own_name in keys:
                place.keys[name], column = keys[own_name], _of_key(keys[own_name])
            else:
                column = Column(pa.null(), False, has_gaps=any(x.rows for x in own.pieces))
            found[name][file.url] = column
    fields, notes, categories = [], [], {}
    for name, columns in found.items():
        to = _common_type(name, columns, types.get(name))
        if pa.types.is_dictionary(to):
            categories[name] = _common_categories(name, columns, to)
        fields.append(pa.field(name, to))
        notes += _notes(name, list(columns.values()), to, is_index=name in index)
    same_labels = all(x.labels == contents[0].labels for x in contents) and not files[0].keys
    labels = contents[0].labels if same_labels else []
    note = {"index_columns": index, "column_indexes": labels, "columns": notes}
    return Schema(pa.schema(fields, {"pandas": json.dumps(note)}), categories), places


def joined_names(
    files: Sequence[Listed], stored: Sequence[Sequence[str]]
) -> tuple[list[str], list[dict[str, str]]]:
    """Return the names in all the files, as the first to have each spells it, and each file's."""
    known: dict[str, None] = {}
    renames, in_files = [], set[str]()
    for file, in_file in zip(files, stored, strict=True):
        own = dict.fromkeys([*in_file, *dict(file.keys)])
        rename = matched(known, own)
        taken = set(rename.values())
        rename |= {name: name for name in own if name not in taken}
        keys = own.keys() - set(in_file)
        ours = {name for name, own_name in rename.items() if own_name not in keys}
        if in_files and ours and in_files.isdisjoint(ours):
            raise InputError(
                f"{file.url} has no column in common with {files[0].url}, so they are not one "
                "table. Give a pattern, such as FOLDER/*.csv, that leaves one of them out."
            )
        in_files |= ours
        known |= dict.fromkeys(rename)
        renames.append(rename)
    return list(known), renames


def check_names(known: list[str], request: Request, source: object) -> None:
    for asked in request.named:
        found = matched(asked, known)
        if lacking := [name for name in asked if name not in found]:
            raise no_column(lacking[0], known, source)


def _only_numbers_rows(level: str, contents: Contents) -> bool:
    return level.startswith(_UNNAMED_LEVEL) and pa.types.is_integer(contents.columns[level].type)


def _asked_names(
    known: list[str], index: tuple[str, ...], request: Request, source: object
) -> dict[str, str]:
    """Return the table's columns, each with the name by which its files are known to have it."""
    check_names(known, request, source)
    names = matched(known if request.columns is None else request.columns, known)
    return {name: x for name, x in names.items() if x not in index} | {x: x for x in index}


def _common_type(name: str, columns: dict[str, Column], asked: pa.DataType | None) -> pa.DataType:
    # A column of blanks has the type that its writer had to guess.
    valued = {url: x for url, x in columns.items() if x.has_values}
    valued = valued or {url: x for url, x in columns.items() if x.type != pa.null()}
    if asked is not None and pa.types.is_timestamp(asked):
        is_fine = any(getattr(x.type, "unit", "") == "ns" for x in valued.values())
        asked = pa.timestamp("ns" if is_fine else asked.unit, asked.tz)
    to = widest(name, valued) if asked is None else asked
    if not is_text(to) and (problems := [x.problem for x in columns.values() if x.problem]):
        raise InputError(problems[0])
    return (
        pa.dictionary(pa.int32(), to.value_type, to.ordered) if pa.types.is_dictionary(to) else to
    )


def widest(name: str, columns: dict[str, Column]) -> pa.DataType:
    urls = {column.type: url for url, column in reversed(columns.items())}
    if len(types := list(dict.fromkeys(x.type for x in columns.values()))) < 2:
        return types[0] if types else TEXT
    with suppress(TypeError):
        common = arrow.common_type(types, lambda: ())
        if not any(rounds(column.long, common) for column in columns.values()):
            return common
    if all(column.has_spelling for column in columns.values()):
        return TEXT
    shown = " and ".join(f"{own} in {urls[own]}" for own in types[:4])
    raise InputError(
        f"Column {name!r} is {shown}, and no one type holds all their values. Leave it out, or "
        "write the files with one type."
    )


def rounds(long: Set[tuple[str, ...]], to: pa.DataType) -> bool:
    """Tell whether a type has floats in a place that has long integers."""
    return any(path in long and pa.types.is_floating(leaf) for path, leaf in arrow.leaves(to))


def _common_categories(name: str, columns: dict[str, Column], to: pa.DataType) -> pa.Array:
    lists = dict.fromkeys(tuple(x.to_pylist()) for own in columns.values() for x in own.categories)
    series = [pd.Series(pd.Categorical(x[:1], x, to.ordered)) for x in lists if x]
    try:
        union = unified(series)[0].cat.categories.tolist() if series else []
    except NoCommonType:
        raise InputError(
            f"The categories of column {name!r} are ordered, but not alike in all of "
            f"{', '.join(list(columns)[:3])}. Read it with dtype={{{name!r}: str}}."
        ) from None
    return pa.array(union, to.value_type)


def _notes(name: str, columns: list[Column], to: pa.DataType, is_index: bool) -> list[Any]:
    """Return what pandas needs to know of a column, if anything."""
    label = None if is_index and name.startswith(_UNNAMED_LEVEL) else name
    own = {"name": label, "field_name": name, "pandas_type": "", "numpy_type": "object"}
    written = next((x.note for x in columns if x.note and x.type == to), None)
    note = {**own, "metadata": None, **(written or {}), "name": label, "field_name": name}
    is_masked = any(x.has_gaps for x in columns) and (pa.types.is_integer(to) or to == pa.bool_())
    if is_masked and not note["numpy_type"].endswith("[pyarrow]"):
        # As floats, long integers would be rounded, and only in the parts that have a gap.
        return [note | {"numpy_type": nullable(np.dtype(to.to_pandas_dtype())).name}]
    return [note] if written or is_index else []


def _coded(column: Any, categories: pa.Array, to: pa.DataType) -> pa.ChunkedArray:
    chunks = []
    for chunk in getattr(column, "chunks", [column]) or [pa.nulls(0)]:
        if pa.types.is_dictionary(chunk.type):
            codes = pc.index_in(chunk.dictionary.cast(categories.type), categories).take(
                chunk.indices
            )
        else:
            codes = pa.nulls(len(chunk), pa.int32())
        chunks.append(pa.DictionaryArray.from_arrays(codes, categories, ordered=to.ordered))
    return pa.chunked_array(chunks, to)


def _of_key(cell: str | None) -> Column:
    own = _key_column(cell, None)
    is_long = pa.types.is_integer(own.type) and abs(own[0].as_py()) > LARGEST_EXACT
    return Column(own.type, cell is not None, cell is None, frozenset([()] * is_long))


def _key_column(cell: str | None, to: pa.DataType | None) -> pa.Array:
    """A program wrote the folder's name, so it has no decimal comma, and no word means missing."""
    text = pa.array([cell], TEXT)
    if cell is None:
        return pa.nulls(1)
    spelling = spelling_of(examples_of(text), None)
    is_plain = spelling.type == pa.bool_() or not (spelling.convention or spelling.problem)
    stays = (to is not None and is_text(to)) or spelling.has_gaps or not is_plain
    return text if stays else typed(text, spelling)


def is_text(own: pa.DataType) -> bool:
    return own in (pa.string(), TEXT)

"""A table's one schema, and the DataFrame that some rows of a file give under it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.io import options
from shoal.pipeline.io.tables.cell_types import TEXT, examples_of, spelling_of, typed
from shoal.pipeline.io.tables.contents import is_text
from shoal.pipeline.io.tables.numbers import to_times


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

    def only(self, names: Iterable[str]) -> "Schema":
        """Return the schema of some columns, and of the index."""
        wanted = {*names, *self.arrow.pandas_metadata["index_columns"]}
        fields = [field for field in self.arrow if field.name in wanted]
        return self._replace(arrow=pa.schema(fields, self.arrow.metadata))

    def types_in(self, place: Place) -> dict[str, pa.DataType]:
        return {place.names[x.name]: x.type for x in self.arrow if x.name in place.names}

    def frame(self, own: pa.Table, place: Place, rows: range, source: str) -> pd.DataFrame:
        """Return some rows of a file, which are numbered as `rows` unless they have labels."""
        columns = []
        for name, to in zip(self.arrow.names, self.arrow.types, strict=True):
            if name in place.keys:
                key = self._fitted(key_column(place.keys[name], to), name, rows, source)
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
            if getattr(to, "tz", None) and is_text(column.type):
                column = pa.array(to_times(column.to_pandas().rename(name), source, rows.start))
            return column if column.type == to else arrow.cast(column, to)
        except pa.ArrowException as error:
            raise InputError(f"{source}, column {name!r} does not fit {to}: {error}.") from None


def _coded(column: Any, categories: pa.Array, to: pa.DataType) -> pa.ChunkedArray:
    chunks = []
    for chunk in getattr(column, "chunks", [column]) or [pa.nulls(0)]:
        if pa.types.is_dictionary(chunk.type):
            places = pc.index_in(chunk.dictionary.cast(categories.type), categories)
            codes = places.take(chunk.indices)
        else:
            codes = pa.nulls(len(chunk), pa.int32())
        chunks.append(pa.DictionaryArray.from_arrays(codes, categories, ordered=to.ordered))
    return pa.chunked_array(chunks, to)


def key_column(cell: str | None, to: pa.DataType | None) -> pa.Array:
    """Return a folder's key. A program wrote it, so there are no decimal commas or words for NA."""
    text = pa.array([cell], TEXT)
    if cell is None:
        return pa.nulls(1)
    if to is not None:
        return text.dictionary_encode() if pa.types.is_dictionary(to) else text
    with options.using({"decimal": None}):
        spelling = spelling_of(examples_of(text), None)
    is_plain = spelling.type == pa.bool_() or not (spelling.convention or spelling.problem)
    return typed(text, spelling) if is_plain and not spelling.has_gaps else text

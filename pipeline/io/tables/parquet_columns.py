"""What a Parquet file's schema, statistics and values say of its columns."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io.tables.cell_types import LARGEST_EXACT
from shoal.pipeline.io.tables.contents import Column, Contents, Request, is_text


def contents_of(
    schema: pa.Schema, count: int, request: Request, source: object
) -> tuple[Contents, range, str | None]:
    """Return columns of which only the type is known, the rows' numbers, and their name."""
    names, noted = schema.names, schema.pandas_metadata or {}
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source} has two columns named {repeated!r}. Rename one.")
    levels = noted.get("index_columns", [])
    index = tuple(level for level in levels if level in names)
    notes = {note.get("field_name", note["name"]): note for note in noted.get("columns", [])}
    columns = {}
    for name in dict.fromkeys([*request.chosen(names), *index]):
        own = schema.field(name).type
        is_spelled = is_text(getattr(own, "value_type", own)) and not own.num_fields
        spelling = is_spelled or pa.types.is_integer(own)
        columns[name] = Column(own, False, has_spelling=spelling, note=notes.get(name))
    rows, range_name = range(count), None
    for level in levels:
        if (
            isinstance(level, dict)
            and len(own := range(level["start"], level["stop"], level["step"])) == count
        ):
            rows = own
            if level["name"] is not None and str(level["name"]) not in names:
                range_name = str(level["name"])
                names, index = [*names, range_name], (range_name,)
                columns[range_name] = Column(pa.int64())
    return Contents(names, columns, (), index, noted.get("column_indexes", [])), rows, range_name


def as_told(column: Column, chunks: list[Any]) -> Column | None:
    """Return a flat column as its statistics describe it, or None if they leave a doubt."""
    known = [chunk.statistics for chunk in chunks if chunk.num_values]
    if known and pa.types.is_dictionary(column.type):
        return None
    if not all(own is not None and own.has_null_count for own in known):
        has_no_gap_value = pa.types.is_integer(column.type) or column.type == pa.bool_()
        return None if has_no_gap_value else column._replace(has_values=column.type != pa.null())
    is_integer = pa.types.is_integer(column.type)
    ends = [end for own in known if is_integer and own.has_min_max for end in (own.min, own.max)]
    gaps, rows = sum(own.null_count for own in known), sum(chunk.num_values for chunk in chunks)
    return column._replace(has_values=gaps < rows, has_gaps=gaps > 0, long=_long(ends))


def as_seen(column: Column, values: pa.ChunkedArray) -> Column:
    is_coded, is_integer = pa.types.is_dictionary(values.type), pa.types.is_integer(values.type)
    return column._replace(
        has_values=values.null_count < len(values),
        has_gaps=values.null_count > 0,
        long=_long(pc.min_max(values).as_py().values() if is_integer else []),
        categories=distinct([chunk.dictionary for chunk in values.chunks if is_coded]),
    )


def _long(ends: Any) -> frozenset[tuple[str, ...]]:
    return frozenset(() for end in ends if abs(end or 0) > LARGEST_EXACT)


def distinct(lists: list[pa.Array]) -> tuple[pa.Array, ...]:
    return tuple(own for n, own in enumerate(lists) if not (n and own.equals(lists[n - 1])))


def leaf_count(own: pa.DataType) -> int:
    own = getattr(own, "storage_type", own)
    return sum(leaf_count(own.field(n).type) for n in range(own.num_fields)) or 1


def size_in_memory(chunk: Any) -> int:
    width = 8
    # A text is stored once, however many rows repeat it. The least and the greatest are a sample.
    if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
        known = chunk.statistics
        if known is not None and known.has_min_max:
            width += (len(known.min_raw) + len(known.max_raw)) // 2
        elif chunk.num_values:  # Writers leave out those of several kilobytes.
            width += min(4096, chunk.total_uncompressed_size) if known and known.num_values else 0
    return max(chunk.total_uncompressed_size, width * chunk.num_values)

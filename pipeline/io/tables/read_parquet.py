"""Parquet files, measured before they are unpacked."""

import io
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io.compression import check_unpacked


def read_frame(content: bytes, source: object) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        details = pq.read_metadata(io.BytesIO(content))
        groups = [details.row_group(number) for number in range(details.num_row_groups)]
        parts = [group.column(n) for group in groups for n in range(group.num_columns)]
        # A run of equal values takes a few bytes, however long it is.
        size = sum(max(part.total_uncompressed_size, part.num_values) for part in parts)
        check_unpacked(max(size, details.num_rows), len(content), source)
        # And a text is stored once, however many rows repeat it.
        texts = {part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"}
        if names := sorted(texts & set(details.schema.to_arrow_schema().names)):
            coded = pq.ParquetFile(io.BytesIO(content), read_dictionary=names).read(names)
            pieces = (piece for column in coded.columns for piece in column.chunks)
            check_unpacked(sum(map(_spelled_out_size, pieces)), len(content), source)
        return _as_frame(pq.read_table(io.BytesIO(content)))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"Cannot read {source} as Parquet: {error}") from None


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """pandas would make floats of integers that have a missing cell, and so round long ids."""
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_rounded = pa.types.is_integer(column.type) and column.null_count
        if is_rounded and name in frame and frame[name].dtype.kind == "f":
            values = column.fill_null(0).to_numpy()
            frame[name] = pd.arrays.IntegerArray(values.copy(), column.is_null().to_numpy())
    return frame


def _spelled_out_size(piece: Any) -> int:
    if not pa.types.is_dictionary(piece.type):
        return piece.nbytes
    return pc.sum(pc.binary_length(piece.dictionary).take(piece.indices), min_count=0).as_py()

"""The one table reader and writer behind every command."""

from shoal.pipeline.data.tables.escapes import disarmed
from shoal.pipeline.data.tables.reading import (
    find_column,
    is_binary_table,
    is_typed,
    parse_table,
    read_table,
)
from shoal.pipeline.data.tables.values import MISSING_WORDS, to_numbers, to_times
from shoal.pipeline.data.tables.workbooks import sheet_rows
from shoal.pipeline.data.tables.writing import write_table

__all__ = [
    "MISSING_WORDS",
    "disarmed",
    "find_column",
    "is_binary_table",
    "is_typed",
    "parse_table",
    "read_table",
    "sheet_rows",
    "to_numbers",
    "to_times",
    "write_table",
]

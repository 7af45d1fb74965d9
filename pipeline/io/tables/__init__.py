"""The one table reader and writer behind every command."""

from shoal.pipeline.io.tables.excel import sheet_rows
from shoal.pipeline.io.tables.formats import is_binary_table, is_json_lines
from shoal.pipeline.io.tables.listing import list_table
from shoal.pipeline.io.tables.names import find_column
from shoal.pipeline.io.tables.numbers import MISSING_WORDS, to_numbers, to_times
from shoal.pipeline.io.tables.read import is_typed, parse_table, read_table
from shoal.pipeline.io.tables.write import write_table

__all__ = [
    "MISSING_WORDS",
    "find_column",
    "is_binary_table",
    "is_json_lines",
    "is_typed",
    "list_table",
    "parse_table",
    "read_table",
    "sheet_rows",
    "to_numbers",
    "to_times",
    "write_table",
]

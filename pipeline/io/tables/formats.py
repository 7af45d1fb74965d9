"""Knowing a table's format by its first bytes."""

import re
from typing import Literal

from shoal._errors import InputError
from shoal.pipeline.io import compression
from shoal.pipeline.io.tables.excel import is_workbook

Format = Literal["parquet", "workbook", "json", "text"]

#: How many bytes `format_of` needs.
START_BYTES = 4096
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
#: Without the zeros and marks of UTF-16 and UTF-32.
_JSON = re.compile(rb'[\xef\xbb\xbf\xfe\xff]*\s*(\[\s*)?\{\s*(?:\}|"(?:[^"\\]|\\.)*"\s*:)')
_ROWS = re.compile(rb"\s*+[^\n]*\}[ \t\r]*\n\s*\{")


def format_of(content: bytes, source: object) -> Format:
    """Return the format of content that has been unpacked, or of its start."""
    start = content[:START_BYTES]
    if start.startswith(b"PAR1") and (b"\0" in start or start[4:5] == b"\x15"):
        return "parquet"
    if start.startswith(_OLD_WORKBOOK):
        raise InputError(
            f"Cannot read {source}: it is an old .xls workbook, or has a password. Save it as "
            "plain .xlsx or CSV."
        )
    if compression.is_zip(start):
        return "workbook"
    if (found := _JSON.match(start.replace(b"\0", b""))) and found[1]:
        raise InputError(
            f"Cannot read {source}: it is one JSON array. Save it as JSON Lines, with an object on "
            "each line."
        )
    return "json" if found else "text"


def is_json_lines(content: bytes, name: object) -> bool:
    """Tell JSON Lines from one JSON document, for a workload that takes both."""
    found = _JSON.match(content[:START_BYTES])
    has_rows = re.search(r"(?i)\.(?:jsonl|ndjson)(?:\.\w+)?$", str(name)) or _ROWS.match(content)
    return bool(found and not found[1] and has_rows)


def is_binary_table(content: bytes) -> bool:
    """Say whether a file's content is Parquet or a workbook."""
    if compression.is_zip(content):
        try:
            return is_workbook(compression.Archive(content, ""))
        except InputError:
            return False
    is_parquet = content.startswith(b"PAR1") and content.endswith(b"PAR1")
    return is_parquet or content.startswith(_OLD_WORKBOOK)


def table_in(archive: compression.Archive, source: object) -> str | None:
    """Return the name of the one file in a zip, or None if the zip is itself a workbook."""
    names = archive.names
    if is_workbook(archive):
        return None
    if "mimetype" in names or "xl/workbook.bin" in names:
        raise InputError(f"Cannot read {source} in this format. Save it as .xlsx or CSV.")
    if len(names) != 1:
        raise InputError(f"{source} is a zip of {len(names):,} files. Unpack the table from it.")
    return names[0]

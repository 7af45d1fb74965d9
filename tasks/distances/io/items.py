"""Item files: a line for each stretch of a recording, with its labels."""

import os
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import is_zip
from shoal.pipeline.io.tables import (
    find_column,
    is_binary_table,
    merge_lookalikes,
    read_table,
    to_numbers,
)
from shoal.pipeline.io.text import to_utf8

PLACE = ["file", "onset", "offset"]
_HEADER = re.compile(r"(?im)^[ \t]*#file[ \t]+onset[ \t]+offset(?=\s|$)")
_ITEM = re.compile(r"\s*[^#\s]\S*(\s+[-+.]?\d[\d.,eE+-]*){2}(\s|$)")


def read_items(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read an ABXpy item file, or any table with the same columns.

    Parameters
    ----------
    path : str or path
        A file, a folder, a pattern or a URL.

    Returns
    -------
    DataFrame
        `file`, `onset` and `offset` in seconds, and the labels. Names lose their `#`. File ids and
        labels stay text, so `007` and `NA` are what they say.

    Notes
    -----
    Fields are separated by spaces or tabs. A missing label is refused, where ABXpy drops its row.
    Lines above the header are a preamble, and are refused if they look like items.
    """
    return checked_items(read_table(path, parse=_parse_item_file), path)


def _parse_item_file(content: bytes, path: str) -> pd.DataFrame | None:
    is_table = is_zip(content) or is_binary_table(content) or (options.delimiter() or " ").strip()
    text = "" if is_table else to_utf8(content, path).decode()
    if skipped := options.skip_rows():  # They are emptied, so that lines keep their numbers.
        *above, rest = text.split("\n", min(skipped, len(text)))
        text = "\n" * len(above) + rest
    header = _HEADER.search(text)
    # Columns that are aligned with spaces or tabs are the format's own, and no table reader's.
    if header and '"' not in text[header.start() :].partition("\n")[0]:
        return checked_items(_split_lines(text, header.start(), path), path)
    return None


def as_items(items: Any) -> pd.DataFrame:
    if isinstance(items, str | os.PathLike):
        return read_items(items)
    if not isinstance(items, pd.DataFrame):
        raise InputError(f"items must be an item file or a DataFrame, not {type(items).__name__}.")
    return checked_items(items, "items")


def checked_items(table: pd.DataFrame, source: object) -> pd.DataFrame:
    table = table.rename(columns=lambda name: str(name).removeprefix("#"))
    if repeated := [name for name, count in Counter(table.columns).items() if count > 1]:
        raise InputError(f"{source} has two columns named {repeated[0]!r}. Rename one.")
    table = table.rename(columns={find_column(table, name, source): name for name in PLACE})
    onsets, offsets = (to_numbers(table[name], source) for name in PLACE[1:])
    for wrong, problem in [
        (table["file"].isna().to_numpy(), "names no file"),
        (~(np.isfinite(onsets) & np.isfinite(offsets)), "lacks its onset or its offset"),
        (offsets < onsets, "ends before it begins"),
    ]:
        if wrong.any():
            raise InputError(f"{source}, row {wrong.argmax() + 1}: the item {problem}.")
    table = table.assign(file=table["file"].astype(str), onset=onsets, offset=offsets)
    labels = [name for name in table.columns if name not in PLACE]
    return table.assign(**{name: merge_lookalikes(table[name])[0] for name in labels})


def _split_lines(text: str, begin: int, path: object) -> pd.DataFrame:
    header, *lines = text[begin:].split("\n")
    # Only ASCII spacing separates, and under a header with tabs a label may hold a space.
    words = re.compile(r"[^ \t]+").findall
    names, rows = words(header), []
    for number, line in enumerate(text[:begin].split("\n"), 1):
        if _ITEM.match(line):  # ABXpy takes these lines for a preamble, and loses their items.
            raise InputError(f"{path}, line {number}: an item is above the header. Put that first.")
    tabbed = header.rstrip().count("\t") == len(names) - 1
    for number, line in enumerate(lines, text.count("\n", 0, begin) + 2):
        cells: list[Any] = words(line)
        if not cells:
            continue
        fits_tabs = tabbed and line.count("\t") == len(names) - 1
        if fits_tabs or (len(cells) != len(names) and "\t" in header):
            cells = [cell.strip() or None for cell in line.split("\t")]
        if len(cells) != len(names):
            raise InputError(
                f"{path}, line {number}: it has {len(words(line))} fields, and the header has "
                f"{len(names)}. Every item needs every label, and a label cannot hold a space."
            )
        rows.append(cells)
    if not rows:
        raise InputError(f"{path} lists no items.")
    return pd.DataFrame(rows, columns=names)

"""Tables of intervals, from a frame, a table's file or ActivityNet's JSON."""

import json
import os
import re
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables import (
    find_column,
    is_json_lines,
    merge_lookalikes,
    read_table,
    to_numbers,
)
from shoal.pipeline.io.text import to_utf8

#: The names in ActivityNet's own frames.
_ALIASES = {"video": "video-id", "start": "t-start", "end": "t-end"}
_NUMBERS = ("start", "end", "score")
_DAMAGE = (ValueError, TypeError, AttributeError, KeyError, RecursionError, OverflowError)
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")


def read(path: str | os.PathLike[str], *, subset: str | None = None) -> pd.DataFrame:
    """Read intervals from a table, or from ActivityNet's JSON of truth or of results.

    Parameters
    ----------
    path : path
        Delimited text, a workbook, Parquet or JSON: a file, a folder, a pattern or a URL.
    subset : str, optional
        Such as "validation": picks the videos of a JSON truth that has several subsets.

    Returns
    -------
    DataFrame
        The rows as they are stored. `evaluate` and `diagnose` check them.
    """
    return read_table(path, parse=partial(_parse_json, subset))


def _parse_json(subset: str | None, content: bytes, path: str) -> pd.DataFrame | None:
    """Return None for a table."""
    is_named_json = re.search(r"\.json(?:\.\w+)?$", path, re.IGNORECASE)
    is_json = is_named_json or re.match(rb'(?:\xef\xbb\xbf)?\s*\{\s*"', content)
    if not is_json or is_json_lines(content, path):
        if subset is not None:
            raise InputError(f"subset is for truth in ActivityNet's JSON, and {path} is a table.")
        return None
    text = to_utf8(content, path)
    try:
        return _from_json(json.loads(text), subset, path)
    except InputError:
        raise
    except _DAMAGE as error:
        problem = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {path} as ActivityNet's JSON: {problem}.") from None


def _from_json(document: Any, subset: str | None, path: object) -> pd.DataFrame:
    fields = ["label"]
    if "database" in document:
        videos = {name: x for name, x in document["database"].items() if x.get("annotations")}
        subsets = sorted({str(video.get("subset")) for video in videos.values()})
        if len(subsets) > 1 if subset is None else subset not in subsets:
            raise InputError(f"{path} has truth for the subsets {subsets}. Name one as the subset.")
        lists = {
            name: video["annotations"]
            for name, video in videos.items()
            if subset in (None, str(video.get("subset")))
        }
    elif "results" in document:
        lists, fields = document["results"], ["label", "score"]
    else:
        raise ValueError('it has neither "database" nor "results"')
    rows = []
    for video, entries in lists.items():
        for entry in entries:
            start, end = entry["segment"]
            rows.append((video, start, end, *(entry[field] for field in fields)))
    return pd.DataFrame(rows, columns=["video", "start", "end", *fields])


def columns_of(table: Any, role: str, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the checked columns of a frame or a file: numbers as arrays, and ids as series."""
    if isinstance(table, str | os.PathLike):
        table, role = read(table), os.fspath(table)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{role} must be a DataFrame or a path, not a {type(table).__name__}.")

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise InputError(f"{role}, row {np.argmax(wrong) + 1}: {problem}.")

    columns = {}
    for name in names:
        wanted = _find(table, name, role)
        column = table[wanted]
        if column.ndim > 1:
            raise InputError(f"{role} has two columns named {wanted!r}. Drop one.")
        if name in _NUMBERS:
            column = to_numbers(column, role)
            wrong = np.isnan(column) if name == "score" else ~np.isfinite(column)
            refuse(wrong, f"the {name} is missing or not finite")
        else:
            refuse(column.isna().to_numpy(), f"the {name} is missing")
        columns[name] = column
    refuse(columns["end"] < columns["start"], "the end is before the start")
    return columns


def _find(table: pd.DataFrame, name: str, role: str) -> Any:
    try:
        return find_column(table, name, role)
    except InputError:
        with suppress(InputError, KeyError):
            return find_column(table, _ALIASES[name], role)
        raise


def agree_on_ids(tables: list[dict[str, Any]]) -> None:
    """Make whole-number ids text where another file has them as text, as every CSV does.

    Ids such as 007 are left to be refused, since they may or may not mean 7.
    """
    for name in ("video", "label"):
        having = [table for table in tables if len(table.get(name, ()))]
        numbered = [table for table in having if table[name].dtype.kind in "iu"]
        others = [table[name] for table in having if table[name].dtype.kind not in "iu"]
        if numbered and others and all(map(_spells_numbers, others)):
            for table in numbered:
                table[name] = table[name].astype(str)


def agree_on_spelling(tables: list[dict[str, Any]]) -> None:
    """Make one id of those that differ only in characters that cannot be seen."""
    for name in ("video", "label"):
        having = [table for table in tables if name in table]
        for table, ids in zip(having, merge_lookalikes(*(x[name] for x in having)), strict=True):
            table[name] = ids


def _spells_numbers(ids: pd.Series) -> bool:
    return all(isinstance(x, str) and _WHOLE.fullmatch(x) for x in ids.tolist())

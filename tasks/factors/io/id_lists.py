"""Lists of ids on their way into the command."""

import os
import re

import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io.tables import is_binary_table, is_json_lines, list_table, parse_table
from shoal.pipeline.io.tables.delimiters import unquoted
from shoal.pipeline.io.tables.escapes import restored
from shoal.pipeline.io.tables.invisible import as_seen
from shoal.pipeline.io.text import read_bytes, to_utf8
from shoal.tasks.factors.data.columns import is_usual_name
from shoal.tasks.factors.data.ids import are_integers

_INTEGER = re.compile(r"(?:0|-?[1-9][0-9]{0,19})(?:\.0)?")


def read_ids(path: str | os.PathLike[str], known: pd.Index, kind: str) -> list[str]:
    """Read an id from each line that is not blank, or from each row of a single column.

    A first line such as `user_id` is a header, unless it is among the known ids.
    """
    words = []
    for own in (_ids_in(file.url) for file in list_table(path)):
        has_header = bool(own) and is_usual_name(own[0], kind) and own[0] not in known
        words += own[has_header:]
    return words


def _ids_in(path: str) -> list[str]:
    content = read_bytes(path)
    if is_binary_table(content) or is_json_lines(content, path):
        table = parse_table(content, path, header=False)
        if table.shape[1] > 1:
            raise InputError(f"{path} has {table.shape[1]} columns. It must have one, of ids.")
        return table.iloc[:, 0].dropna().astype(str).tolist()
    # Not as a table, since an id may hold a comma or a space.
    lines = [line.strip() for line in to_utf8(content, path).decode().split("\n")]
    return restored(pa.array([unquoted(line) for line in lines if line], pa.string())).to_pylist()


def typed_like(words: list[str], known: pd.Index) -> pd.Index:
    """Return words as ids: as integers if the known ids are."""
    if not are_integers(known):
        return pd.Index(words, dtype=str)
    words = as_seen(pa.array(words, pa.string())).to_pylist()
    if odd := [word for word in words if not _INTEGER.fullmatch(word)]:
        raise InputError(f"{odd[0]!r} is not an id: the model's are integers, such as {known[0]}.")
    return exact.index(int(word.removesuffix(".0")) for word in words)

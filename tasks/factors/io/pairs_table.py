"""A file of pairs to score."""

from functools import partial
from typing import Any

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.exact.frames import label_levels
from shoal.pipeline.io.tables import read_table
from shoal.tasks.factors.data import columns
from shoal.tasks.factors.data.ids import numbered
from shoal.tasks.factors.io.id_lists import typed_like
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.recommend.pairs import score_pairs


def scored_table(model: Model, path: str, user: Any, item: Any) -> tuple[pd.DataFrame, list[Any]]:
    """Return the table with the scores as its last column, and its columns of users and items."""
    named = [user, item, None, None]
    table = columns.read_frame(partial(read_table, path), named)
    if levels := label_levels(table):  # A Parquet file's index would be lost.
        table = table.reset_index(levels)
    names = columns.choose(table, named, path)[:2]
    if table.empty:
        raise InputError(f"{path} has no rows.")
    users, items = map(partial(_ids, path), (table[x] for x in names), (model.users, model.items))
    label = "score"
    while label in table:
        label = f"new_{label}"
    return table.assign(**{label: score_pairs(model, users, items)}), names


def _ids(source: str, column: pd.Series, side: Side) -> pd.Index:
    codes, distinct = numbered(column, source, is_text=False)
    try:
        return typed_like(distinct.astype(str).tolist(), side.known).take(codes)
    except InputError as error:
        raise InputError(f"{source}, column {column.name!r}: {error}") from None

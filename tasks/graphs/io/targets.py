"""A table of targets beside a collection's file."""

import os

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables import MISSING_WORDS, find_ids, read_table, to_numbers
from shoal.pipeline.io.tables.numbers import holds_amounts, present_text
from shoal.tasks.graphs.collection import check_exact


def read_targets(path: str | os.PathLike[str], names: pd.Index) -> pd.DataFrame:
    """Return the columns of numbers, with a row for each of the graphs' names.

    Rows are matched by a column that holds those names, or else taken in order.
    """
    rows = read_table(path, header=None)
    if len(rows) != len(names):
        raise InputError(
            f"There are {len(names):,} graphs, but {path} has {len(rows):,} rows of targets, so "
            "they cannot be paired. Correct it, or leave it out with targets=False (--no-targets)."
        )
    titles = pd.Index([str(name) for name in names.tolist()])
    order, numbers = None, {}
    for label, column in rows.items():
        cells = column.dropna().astype(str)
        cells = cells[~cells.isin(MISSING_WORDS)]
        is_numeric = holds_amounts(present_text(cells))
        if titles.is_unique:  # Spelled as the graphs' names are.
            found = find_ids(pd.Index(cells), titles)
            cells = cells.mask(found >= 0, titles[found].to_numpy())
        known = cells.isin(titles)
        if order is None and rows.shape[1] > 1 and titles.is_unique and known.any():
            if known.sum() == len(titles) and cells.is_unique:
                order = pd.Index(cells).get_indexer(titles)
                continue
            if not is_numeric and 2 * known.sum() > len(titles):
                raise InputError(
                    f"{path}, column {label!r} names the graphs, but has no row for "
                    f"{titles[~titles.isin(cells)][0]!r}."
                )
        if is_numeric or pd.api.types.is_bool_dtype(column):
            numbers[label] = to_numbers(column, path)
            long_integers = cells[cells.str.fullmatch(r"-?\d{16,300}")]
            check_exact(map(int, long_integers), f"{path}, column {label!r}")
    if not numbers:
        raise InputError(f"{path} has no column of numbers to serve as targets.")
    targets = pd.DataFrame(numbers)
    return targets if order is None else targets.iloc[order]

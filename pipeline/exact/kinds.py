"""Tables that are of one kind, and so can be joined with no look at their values."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.pipeline.exact.columns import as_column
from shoal.pipeline.exact.frames import append, frame_of, level_types
from shoal.pipeline.exact.plain import column_types, has_labels


class _Categoricals:
    """Tells their types apart. To pandas, categories in another order are the same."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, int]] = {}
        self._by_outline: dict[Any, list[Any]] = {}

    def key_of(self, dtype: pd.CategoricalDtype) -> tuple[int, bool]:
        categories = dtype.categories
        if id(categories) not in self._by_id:
            outline = categories.dtype, len(categories), *categories[:: len(categories) // 4 + 1]
            alike = self._by_outline.setdefault(outline, [])
            if (first := next(filter(categories.equals, alike), categories)) is categories:
                alike.append(categories)
            self._by_id[id(categories)] = categories, id(first)
        return self._by_id[id(categories)][1], dtype.ordered


def by_kind(tables: list[Any]) -> tuple[list[list[Any]], list[int]]:
    """Gather the tables that can be joined as they are, and return each one's number too."""
    kinds: dict[Any, tuple[int, list[Any]]] = {}
    numbers, categoricals = [], _Categoricals()
    for table in tables:
        number, alike = kinds.setdefault(_kind_of(table, categoricals), (len(kinds), []))
        alike.append(table)
        numbers.append(number)
    return [alike for _, alike in kinds.values()], numbers


def _kind_of(table: Any, categoricals: _Categoricals) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table.schema if isinstance(table, pa.Table) else id(table)
    index, labels = table.index, table.columns
    types, names = column_types(table), None
    if has_labels(index):
        types, names = types + level_types(index), tuple(index.names)
    types = [categoricals.key_of(x) if type(x) is pd.CategoricalDtype else x for x in types]
    return tuple(labels.tolist()), tuple(labels.names), names, repr(table.attrs), *types


def joined(alike: list[Any]) -> Any:
    if len(alike) == 1:
        return alike[0]
    if isinstance(alike[0], pa.Table):
        return pa.concat_tables(alike)
    frame = pd.concat(alike, ignore_index=True)
    if has_labels(alike[0].index):
        frame.index = append([table.index for table in alike])
    return frame


def examples_of(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a few rows that have the same say in a join's types as the whole frame has."""
    like = frame.iloc[_telling(as_column(frame.index)) if frame.index.nlevels == 1 else [0] * 5]
    return frame_of([x.iloc[_telling(x)] for _, x in frame.items()], like, frame.columns)


def _telling(column: pd.Series) -> list[int]:
    """Return the places of a gap, a value, the least, the greatest and a fraction, or of others."""
    is_missing = column.isna().to_numpy(bool)
    present, kind = np.flatnonzero(~is_missing), column.dtype.kind
    if not len(present):
        return [0] * 5
    chosen = [0] * 4
    if kind in "iufMm":
        values = column.iloc[present] if len(present) < len(column) else column
        chosen[1:3] = values.argmin(), values.argmax()
    if kind == "f":
        numbers = values.to_numpy(float)
        chosen[3] = int((numbers != np.floor(numbers)).argmax())
    return [int(is_missing.argmax()), *present[chosen].tolist()]

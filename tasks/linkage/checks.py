"""The checks that every call makes of its ids, its threshold and its model."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError, real_number
from shoal.tasks.linkage.comparisons.definitions import columns_of
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.comparisons.prefilter import Seen, make_grader
from shoal.tasks.linkage.encoding.factorize import number_texts
from shoal.tasks.linkage.encoding.tables import Tables, as_text
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.settings import Settings


def record_ids(tables: Tables, id: Hashable) -> list[pd.Index]:
    """Return each table's ids: those of a column, or else its row labels."""
    if id is None:
        return row_labels(tables)
    if not isinstance(id, Hashable):
        raise InputError(f"id takes one column's name, not {id!r:.60}.")
    ids = [pd.Index(side, copy=True) for side in tables.series(id)]
    for side, name in zip(ids, tables.names, strict=False):
        _check_ids(side, name, f"in column {side.name!r}. Each record needs an id of its own")
    return ids


def row_labels(tables: Tables) -> list[pd.Index]:
    """Return each table's row labels, if they tell its records apart."""
    ids = [frame.index.to_flat_index() for frame in tables.frames]
    for side, name in zip(ids, tables.names, strict=False):
        _check_ids(side, name, "of its index, which names the records. Use reset_index() first")
    return ids


def _check_ids(ids: pd.Index, table: str, where: str) -> None:
    if ids.hasnans:
        raise InputError(f"{table} has no id in row {ids.isna().argmax() + 1} {where}.")
    if _has_repeats(ids):
        second = ids.duplicated().argmax()
        first = ids[: second + 1].duplicated("last").argmax()
        repeated = ids[second : second + 1].tolist()[0]
        raise InputError(f"{table} has {repeated!r} in rows {first + 1} and {second + 1} {where}.")


def _has_repeats(ids: pd.Index) -> bool:
    if isinstance(ids, pd.RangeIndex):
        return False
    if ids.dtype.kind in "iu":  # Sorting is several times quicker than hashing.
        return not np.diff(np.sort(ids.to_numpy())).all()
    if isinstance(ids.dtype, pd.StringDtype):
        return len(number_texts(as_text(ids))[1]) < len(ids)
    return len(ids.array.unique()) < len(ids)


def check_evidence(settings: Settings, tables: Tables, excluded: Iterable[Hashable]) -> None:
    """Refuse settings that read the id column, or one that is to be ignored."""
    excluded = list(excluded)
    uses = [(each, use) for each in settings.comparisons for use in columns_of(each)]
    uses += [(key, (key.column, key.right)) for rule in settings.blocking for key in rule.keys]
    for reader, use in uses:
        if any(label in excluded for own in tables.labels(*use) for label in own):
            raise InputError(f"{reader!r} reads the id or an ignored column, never evidence.")


def checked_threshold(threshold: Any) -> float:
    """Return a probability, or refuse it."""
    if real_number("threshold", threshold, 0) > 1:
        raise InputError(f"threshold is a probability, so at most 1, not {threshold!r}.")
    return float(threshold)


def check_model(model: Any) -> None:
    """Refuse what is not a model."""
    if not isinstance(model, Model):
        raise InputError(
            f"model must be a result's .model, or linkage.Model.load(path), not {model!r:.60}."
        )


def grader_for(model: Model, tables: Tables) -> Grader:
    """Bind a learned model's comparisons to tables, which may be smaller than those it saw."""
    return make_grader(model.settings.comparisons, tables, seen_by(model, tables.records))


def seen_by(model: Model, records: int) -> Seen:
    """Say how so many records stand to those from which a model learned."""
    return Seen(min(records / max(model.records, 1), 1), [u[-1] for u in model.u])

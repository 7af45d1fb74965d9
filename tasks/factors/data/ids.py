"""The user's own ids: checking them, finding them, and labelling results with them."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io.tables.invisible import find_ids, looks_of, one_spelling

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?"
_NUMBERS = ("integer", "floating", "mixed-integer-float")
#: Integers whose range is within so many times their count are looked up, and not hashed.
_MOST_GAPS = 8


def checked_ids(ids: Any, count: int, kind: str) -> pd.Index:
    """Return the ids of `count` users or items as an index that can be looked up and saved."""
    index = integers_or_text(pd.Index(ids), f"The ids of {kind}")
    if len(index) != count or not index.is_unique:
        raise InputError(
            f"There are {count} {kind}, but {len(index)} ids, of which {index.nunique()} differ."
        )
    return index


def integers_or_text(ids: pd.Index, subject: str) -> pd.Index:
    """Return ids that are all integers or all text, or refuse them."""
    if isinstance(ids.dtype, np.dtype) and ids.dtype.kind == "i":
        return pd.Index(ids.to_numpy(np.int64), name=ids.name)
    plain = ids if _is_text(ids) else pd.Index(ids.tolist(), name=ids.name, tupleize_cols=False)
    # A missing cell, since dropped, turns a column of integers into floats.
    if plain.dtype.kind == "f" and np.all((abs(plain) < 2**53) & (plain == plain.round())):
        return plain.astype(np.int64)
    is_text = plain.inferred_type == "string" and not plain.hasnans
    if plain.empty or are_integers(plain) or is_text:
        return plain
    raise InputError(
        f"{subject} must be all integers or all text, not {plain.inferred_type} values. "
        "Choose another column, or convert it with .astype(str)."
    )


def _is_text(ids: pd.Index) -> bool:
    """Tell the type that pandas gives to a list of text, where that is not `object`."""
    return isinstance(ids.dtype, pd.StringDtype) and ids.dtype == pd.Index([""]).dtype


def numbered(
    column: pd.Series, source: str, is_text: bool, above: int = 0, *, is_whole: bool = True
) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the column's distinct ids, and those in ascending order.

    `above` is how many rows of the source are above the column's. Unless it `is_whole`, ids keep
    their spelling, since only the whole table can tell which of them look alike.
    """
    where = f"{source}, column {column.name!r}"
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        numbers = column.to_numpy()
        least, most = int(numbers.min()), int(numbers.max())
        if most - least < _MOST_GAPS * len(numbers):
            offsets = np.subtract(numbers, least, dtype=np.int64)
            is_id = np.zeros(most - least + 1, bool)
            is_id[offsets] = True
            found, positions = is_id.nonzero()[0], np.empty(len(is_id), np.int32)
            positions[found] = np.arange(len(found))
            return positions.take(offsets), pd.Index(found + least, name=column.name)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(f"{where}: ids must be all integers or all text.") from None
    if codes.min(initial=0) < 0:
        raise InputError(f"{where}, row {above + np.argmin(codes) + 1}: the id is missing.")
    ids = integers_or_text(distinct, f"{where}: ids").rename(column.name)
    positions, ids = ascending(ids, is_text) if is_whole else _in_order(ids)
    return positions.take(codes), ids


def ascending(ids: pd.Index, is_text: bool) -> tuple[np.ndarray, pd.Index]:
    """Return where each id is once they are in order, and that order.

    Ids that look the same become one. If they were read as text, they may become integers.
    """
    typed = from_text(ids) if is_text and not are_integers(ids) else ids
    return _in_order(one_spelling(typed).rename(ids.name))


def _in_order(ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    positions, ordered = ids.factorize(sort=True)
    return positions.astype(np.int32), ordered.rename(ids.name)


def places_among(ids: pd.Index, known: pd.Index) -> np.ndarray:
    """Return where ids are among the known, which ascend and have them all.

    Threads may share `known`, which pandas' own look-up would change.
    """
    if ids.empty:
        return np.zeros(0, np.int64)
    if are_integers(known):
        return np.searchsorted(known.to_numpy(), ids.to_numpy(known.dtype))
    wanted, among = (pa.array(x, pa.large_string()) for x in (ids, known))
    return np.asarray(pc.index_in(wanted, value_set=among))


def are_integers(ids: pd.Index) -> bool:
    return ids.dtype.kind in "iu"


def from_text(ids: pd.Index) -> pd.Index:
    """Turn ids that were read as text into integers, if all are written as 7 or 7.0, not 007."""
    if len(ids) and (looks := looks_of(ids)).str.fullmatch(_PLAIN_INTEGER).all():
        return looks.str.removesuffix(".0").astype(np.int64)
    return ids


def match(ids: pd.Index, known: pd.Index) -> np.ndarray:
    """Return each id's position among the known, or -1.

    7 matches "7", since one odd id in a file turns the whole column into text.
    """
    if are_integers(ids) != are_integers(known):
        ids, known = ids.astype(str), known.astype(str)
    return find_ids(ids, known)


def locate(wanted: Any, known: pd.Index, kind: str, *, skip_unknown: bool = False) -> np.ndarray:
    """Return the position of one id, with no dimension, or those of many."""
    positions, new = place(wanted, known, kind)
    if new is None:
        return positions
    if skip_unknown:
        return positions[positions < len(known)]
    raise no_such(new[:1].tolist()[0], known, kind)


def place(wanted: Any, known: pd.Index, kind: str) -> tuple[np.ndarray, pd.Index | None]:
    """Return what `locate` does, and the ids that are not known, or None if all are.

    Those get the positions that follow the last of the known. An id of another type is refused.
    """
    if type(wanted) in ((int, np.int64, np.int32) if are_integers(known) else (str,)):
        with suppress(KeyError, OverflowError):  # The way below takes a hundred times as long.
            return np.array(known.get_loc(wanted)), None
    wanted = in_sequence(wanted)
    dtype = None if hasattr(wanted, "dtype") else object
    asked = np.asarray(exact.unmasked(wanted, f"The list of {kind}s"), dtype)
    if asked.ndim > 1:
        raise InputError(f"Give one {kind} or a sequence of them, not the shape {asked.shape}.")
    flat, fitting = asked.reshape(-1), _NUMBERS if are_integers(known) else ("string",)
    if not len(flat):
        return np.zeros(0, np.int64), None
    infer = pd.api.types.infer_dtype
    if infer(flat, skipna=False) not in fitting:  # In a block list, "7" for 7 would block nothing.
        odd = (x for x in flat.tolist() if infer([x], skipna=False) not in fitting or x != x)
        raise no_such(next(odd, None), known, kind)
    ids = pd.Index(flat) if flat.dtype.kind in "iu" else exact.index(flat.tolist())
    positions = find_ids(ids, known).astype(np.int64)
    if not (is_new := positions < 0).any():
        return positions.reshape(asked.shape), None
    positions[is_new] = len(known) + np.arange(is_new.sum())
    return positions.reshape(asked.shape), ids[is_new]


def in_sequence(wanted: Any) -> Any:
    """Return ids in a form that has an order, and can be read twice."""
    is_iterator = isinstance(wanted, Iterable) and not hasattr(wanted, "__len__")
    return list(wanted) if is_iterator or isinstance(wanted, Set) else wanted


def as_asked(wanted: Any, known: pd.Index, rows: np.ndarray) -> np.ndarray:
    """Return the ids that `place` found at these rows, spelled as they were asked for."""
    if wanted is None:
        return np.asarray(known)
    if not are_integers(known):
        return np.asarray(wanted, object).reshape(rows.shape)
    if rows.max(initial=0) < len(known):
        # A range's `values` would spell out all its ids, in every call.
        return np.asarray(known.take(rows.ravel())).reshape(rows.shape)
    whole = [int(x) for x in np.asarray(wanted, object).ravel()]
    return np.asarray(exact.index(whole)).reshape(rows.shape)


def no_such(odd: Any, known: pd.Index, kind: str) -> InputError:
    examples = ", ".join(map(repr, known[:3].tolist()))
    return InputError(
        f"The model has no {kind} {odd!r}. Its {len(known):,} {kind}s begin with {examples}."
    )


def labelled(
    name: str, values: np.ndarray, labels: Mapping[str, Any], beside: Mapping[str, Any] = {}
) -> Any:
    """Return an `xarray.DataArray` with a dimension for each of `labels` that is not a scalar.

    `beside` has further coordinates.
    """
    import xarray as xr  # Those who fit bare matrices are spared its memory.

    coordinates = {dimension: np.asarray(index) for dimension, index in labels.items()}
    dimensions = [x for x in labels if coordinates[x].ndim]
    return xr.DataArray(values, {**coordinates, **beside}, dimensions, name)

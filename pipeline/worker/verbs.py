"""What a step does with its function: map, filter, flat_map, or find a key."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, Literal

from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.worker.group_keys import checked_key

#: "batch" maps an earlier batch's result as rows, and "mask" filters its rows. "key" pairs a value
#: with its key, and "values" maps a group's values. "split" yields lists of the next stage's units.
Verb = Literal["map", "filter", "batch", "mask", "flat_map", "key", "values", "split"]
Function = Callable[..., Any]


class Dropped(Enum):
    """Stands for a value that has been left out. The others keep their positions, and seeds."""

    DROPPED = "dropped"


DROPPED = Dropped.DROPPED


def as_step(verb: Verb, fn: Function) -> Function:
    """Return the function that gives a step's result."""
    return _STEPS[verb](fn) if verb in _STEPS else fn


def _filter(fn: Function) -> Function:
    return lambda value, /, **keywords: value if fn(value, **keywords) else DROPPED


def _batch(fn: Function) -> Function:
    def on_rows(result: Any, /, **keywords: Any) -> Any:
        has_rows = isinstance(result, list | tuple | dict) or hasattr(result, "dims")
        has_rows |= len(getattr(result, "shape", ())) > 0
        return fn(result if has_rows else [result], **keywords)

    return on_rows


def _mask(fn: Function) -> Function:
    return lambda batch, /, **keywords: _rows_where(batch, fn(batch, **keywords))


def _flat_map(fn: Function) -> Function:
    return lambda value, /, **keywords: _as_records(fn(value, **keywords))


def _key(fn: Function) -> Function:
    def keyed(value: Any) -> tuple[Any, Any]:
        key = fn(value)
        return key if type(key) in (str, int) else checked_key(key), value

    return keyed


def _values(fn: Function) -> Function:
    return lambda group, /, **keywords: fn(group[1], **keywords)


_STEPS = {
    "filter": _filter,
    "batch": _batch,
    "mask": _mask,
    "flat_map": _flat_map,
    "key": _key,
    "values": _values,
}


def _as_records(result: Any) -> Iterable[Any]:
    """Text, dicts and frames can be iterated, but what that gives is seldom what was meant."""
    if type(result) in (list, tuple):
        return result
    if result is None:
        return ()
    is_one = isinstance(result, str | bytes | Mapping) or is_a(result, "pandas", "DataFrame")
    if is_one or not isinstance(result, Iterable):
        raise TypeError(
            "flat_map's function must give a list or another iterable of records, "
            f"not {describe(result)}."
        )
    return result


def _rows_where(batch: Any, mask: Any) -> Any:
    import numpy as np

    if isinstance(mask, bool | np.bool_):
        return batch if mask else DROPPED
    if is_a(batch, "xarray", "Dataset", "DataArray"):
        return _labelled_where(batch, mask)
    if isinstance(batch, dict):
        return {name: _rows_where(column, mask) for name, column in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(_rows_where(field, mask) for field in batch)
    if not (isinstance(batch, list) or len(getattr(batch, "shape", ()))):
        raise TypeError(f"filter must give True or False for {describe(batch)}, which has no rows.")
    rows = len(batch) if isinstance(batch, list) else batch.shape[0]
    if is_a(mask, "pandas", "Series") and is_a(batch, "pandas", "DataFrame", "Series"):
        mask = mask if mask.index.equals(batch.index) else mask.loc[batch.index]
    if is_a(mask, "pandas", "Series") and mask.dtype.kind == "b":
        mask = mask.to_numpy(bool, na_value=False)
    wanted = np.asarray(np.ma.filled(mask, False))
    if wanted.shape != (rows,) or (rows and wanted.dtype != bool):
        raise TypeError(
            f"filter gets a batch, and must give True or False for each of its {rows:,} rows, "
            f"or for all of it, not {describe(mask)}."
        )
    kept = np.flatnonzero(wanted)
    if isinstance(batch, list):
        return [batch[row] for row in kept]
    takes = hasattr(batch, "iloc") or is_a(batch, "pyarrow", "Table", "RecordBatch")
    return batch.take(kept) if takes else batch[kept]


def _labelled_where(batch: Any, mask: Any) -> Any:
    if not (is_a(mask, "xarray", "DataArray") and mask.ndim == 1 and mask.dtype == bool):
        raise TypeError(
            "filter gets an xarray object, and must give a DataArray of True or False along one "
            f"of its dimensions, not {describe(mask)}."
        )
    return batch.isel({mask.dims[0]: mask})

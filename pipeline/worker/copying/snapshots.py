"""A shared input as it was given, from which items get their copies."""

import types
from typing import Any

from shoal._imported import is_a, loaded_classes
from shoal.pipeline.serialize.pickles import OUT_OF_BAND_BYTES
from shoal.pipeline.worker.copying.copies import IMMUTABLE, Copier, are_plain, is_flat, load
from shoal.pipeline.worker.copying.generators import is_generator

COMPRESSED = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")


def as_it_is_now(value: Any) -> Any:
    """Return a copy of a shared input, which has the same large arrays, read-only."""
    try:
        return value if is_immutable(value) else Snapshot(value).copy()
    except Exception:  # A lock or a connection. It is there to be shared.
        return value


def is_immutable(value: Any) -> bool:
    """Tell a shared input that no item can change, once its arrays are read-only."""
    if type(value) in (tuple, frozenset):
        return all(map(is_immutable, value))
    is_array = type(value) in loaded_classes("numpy", "ndarray", "memmap")
    return type(value) in (*IMMUTABLE, types.FunctionType, types.BuiltinFunctionType) or (
        is_array and (not value.dtype.hasobject or are_plain(value.flat))
    )


class Snapshot:
    """A value as it is now. Its copies share its large arrays, which they cannot write to."""

    def __init__(self, value: Any) -> None:
        self._flat = value.copy() if type(value) is not tuple and is_flat(value) else None
        if self._flat is None:
            self._pickled, self._kept = _Sharer.dumps(value)

    def copy(self) -> Any:
        if self._flat is not None:
            return self._flat.copy()
        return load(self._pickled, [_lent(value) for value in self._kept])


def _lent(value: Any) -> Any:
    if is_a(value, "numpy", "ndarray"):
        return value.view() if _is_shared(value) else value.copy(order="K")
    if is_a(value, "pandas", "DataFrame", "Series"):
        return value.copy(deep=False)
    return value.copy() if _is_untidy(value) else value


def _is_untidy(value: Any) -> bool:
    """SciPy sorts such a matrix in place, even to read it."""
    return is_a(value, "scipy.sparse", *COMPRESSED) and not value.has_canonical_format


def _is_shared(array: Any) -> bool:
    return type(array) in loaded_classes("numpy", "ndarray", "memmap") and not array.flags.writeable


class _Sharer(Copier):
    table: Any = None

    def _reduce_array(self, array: Any) -> Any:
        if array.dtype.hasobject and not are_plain(array.flat):
            return NotImplemented
        is_plain = type(array) in loaded_classes("numpy", "ndarray", "memmap")
        if not is_plain or (array.nbytes < OUT_OF_BAND_BYTES and array.flags.writeable):
            return self._keep(array.copy(order="K"))
        view = array.view()
        view.flags.writeable = False
        return self._keep(view)

    def _reduce_object(self, value: Any) -> Any:
        if is_generator(value):  # Copies would hide that items draw from it.
            return self._keep(value)
        if _is_untidy(value):
            return self._keep(value.copy())
        if value is not self.table and _copies_on_write(value):
            # Over read-only arrays, since a write to `column.array` makes no copy.
            return self._keep(load(*_Sharer.dumps(value, table=value)))
        return NotImplemented


def _copies_on_write(value: Any) -> bool:
    if not is_a(value, "pandas", "DataFrame", "Series") or 8 * value.size < OUT_OF_BAND_BYTES:
        return False
    import numpy as np
    import pandas as pd

    columns = (
        [value]
        if value.ndim == 1
        else [value.iloc[:, n] for n in np.flatnonzero(value.dtypes == "object")]
    )
    is_plain = all(column.dtype != object or are_plain(column.to_numpy()) for column in columns)
    return is_plain and int(pd.__version__.partition(".")[0]) >= 3

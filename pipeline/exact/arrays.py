"""Making and joining NumPy arrays, with their values and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.exact.dtypes import cast, common_dtype


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays by rows."""
    dtype = common_dtype(arrays)
    filled = [cast(part, dtype) for part in arrays if len(part)] or [arrays[0]]
    return _masked(np.ma.concatenate, filled) if _any_masked(filled) else np.concatenate(filled)


def stack(arrays: Sequence[np.ndarray], *, objects: bool = False) -> np.ndarray:
    """Join arrays of one shape along a new first axis."""
    if len({part.dtype for part in arrays}) > 1:
        dtype = common_dtype(arrays, objects=objects)
        arrays = [cast(part, dtype) for part in arrays]
    if _any_masked(arrays):
        return _masked(np.ma.stack, arrays)
    return np.stack(arrays) if arrays[0].dtype == object else np.array(arrays)


def vstack(matrices: Sequence[Any]) -> Any:
    """Join sparse matrices by rows."""
    import scipy.sparse

    matrices = [matrix.tocsr() for matrix in matrices]
    dtype = common_dtype([matrix.data for matrix in matrices])
    return scipy.sparse.vstack([x.astype(dtype, copy=False) for x in matrices], format="csr")


def array(value: Any, *, objects: bool = False) -> np.ndarray:
    """Do as `np.asarray`, but keep masks, and make no floats of [2**63, 1] or text of [1, "a"]."""
    if isinstance(value, np.ndarray):
        return value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    if isinstance(value, str | bytes):
        return np.asarray(value, object if _ends_in_null(value) else None)
    if isinstance(value, list | tuple):
        types = _types_in(value)
        if not any(issubclass(own, np.ma.MaskedArray) for own in types):
            found = np.asarray(value)
            if not _may_differ(found, value, types):
                return found
        return stack([array(part, objects=objects) for part in value], objects=objects)
    found = np.asarray(value)
    is_pandas = is_a(value, "pandas", "DataFrame", "Series", "Index")
    if (is_pandas or is_a(value, "pandas.api.extensions", "ExtensionArray")) and _is_coarse(found):
        return array(np.asarray(value.astype(object)).tolist(), objects=objects)
    return found


def unmasked(value: Any, name: str) -> Any:
    """Return an argument that is about to lose its mask, if that hides nothing."""
    if isinstance(value, np.ma.MaskedArray):
        if np.ma.is_masked(value):
            raise InputError(f"{name} has masked values. Fill them, or leave them out.")
        return value.data
    if isinstance(value, list | tuple) and _any_masked_in(value):
        return [unmasked(part, name) for part in value]
    return value


def _masked(join: Any, arrays: Sequence[np.ndarray]) -> np.ndarray:
    joined = join(arrays)
    first = next(part for part in arrays if isinstance(part, np.ma.MaskedArray))
    if first is not np.ma.masked:
        joined.fill_value = first.fill_value
    return joined


def _any_masked(arrays: Sequence[np.ndarray]) -> bool:
    return any(issubclass(own, np.ma.MaskedArray) for own in set(map(type, arrays)))


def _any_masked_in(values: Sequence[Any]) -> bool:
    return any(issubclass(own, np.ma.MaskedArray) for own in _types_in(values))


def _types_in(values: Sequence[Any], depth: int = 0) -> set[type]:
    """Return the types in nested lists, as deep as an array can be."""
    types = set(map(type, values))
    if depth == 64 or not types & {list, tuple}:
        return types
    inner = [_types_in(part, depth + 1) for part in values if type(part) in (list, tuple)]
    return (types - {list, tuple}).union(*inner)


def _may_differ(found: np.ndarray, values: Sequence[Any], types: set[type]) -> bool:
    if found.dtype.kind in "US":
        return found.tolist() != list(values) if found.ndim == 1 else True
    if found.dtype.kind == "O":
        return np.ndarray in types
    return found.dtype.kind in "Mm" or (types != {float} and _is_coarse(found))


def _is_coarse(found: np.ndarray) -> bool:
    """Tell whether an array has floats so large that they may be rounded integers."""
    if found.dtype.kind not in "fc" or found.dtype.itemsize < 8:
        return False
    return bool((np.isfinite(found) & (abs(found) >= 2.0**53)).any())


def _ends_in_null(text: str | bytes) -> bool:
    """NumPy takes those for padding, and a digest or an encoded image may well end in one."""
    return text[-1:] in ("\0", b"\0")

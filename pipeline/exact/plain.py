"""Values in the few types that JSON and Arrow take."""

import dataclasses
import datetime
import decimal
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from shoal._imported import is_a

_SIMPLE = frozenset({int, float, str, bool, type(None)})
_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*+")|Infinity')


def plain(value: Any) -> Any:
    """Replace the common values that neither JSON nor Arrow takes. What is masked is None."""
    if type(value) in _SIMPLE:
        return value
    if is_a(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    if isinstance(value, datetime.timedelta):
        import pandas as pd

        return pd.Timedelta(value)
    if is_a(value, "pandas.api.typing", "NAType", "NaTType"):
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def snapshot(value: Any) -> Any:
    """Return a `plain` value that is safe to hold, although its owner may fill it again."""
    if type(value) in _SIMPLE:
        return value
    value = plain(value)
    if isinstance(value, list | tuple):
        is_simple = _SIMPLE.issuperset(map(type, value))
        return list(value) if is_simple else [snapshot(inner) for inner in value]
    if isinstance(value, Mapping):
        return {key: snapshot(inner) for key, inner in value.items()}
    is_mutable = isinstance(value, set | bytearray) or is_a(value, "numpy", "ndarray")
    return value.copy() if is_mutable else value


def _from_numpy(value: Any) -> Any:
    import numpy as np

    if value.ndim:
        is_flat = value.ndim == 1 and type(value) is np.ndarray and value.dtype.kind in "biuf"
        return value if is_flat else list(np.asarray(value) if type(value) is np.matrix else value)
    if value.dtype.names:
        return [value[name] for name in value.dtype.names]
    if isinstance(value, np.ndarray):
        return None if np.ma.is_masked(value) else plain(value[()])
    if value.dtype.kind in "Mm":
        import pandas as pd

        return plain((pd.Timestamp if value.dtype.kind == "M" else pd.Timedelta)(value))
    return value


def by_name(named: Any) -> dict[str, Any]:
    """Return a mapping or a Series with text for its keys, if none is lost in that."""
    found = {str(key): value for key, value in named.items()}
    if len(found) < len(named.keys()):
        raise ValueError("two of its keys or columns have one name.")
    return found


def column_types(table: Any) -> list[Any]:
    """The public `dtypes` builds a Series, which costs more than to copy or join a small frame."""
    return list(table._mgr.get_dtypes()) if table.ndim == 2 else [table.dtype]


def has_labels(index: Any) -> bool:
    """Tell an index that is data, as after `groupby`, from one that only numbers the rows."""
    return any(name is not None for name in index.names) or index.dtype.kind not in "iu"


def jsonable(value: Any) -> Any:
    """Return a value in JSON's types, with None for NaN."""
    if type(value) not in _SIMPLE:
        if is_a(value, "numpy", "datetime64") and type(day := value.item()) is datetime.date:
            return day.isoformat()
        value = plain(value)
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, list | tuple):
        return [jsonable(inner) for inner in value]
    is_labelled = is_a(value, "pandas", "Series") and len(value) and has_labels(value.index)
    if is_labelled or isinstance(value, Mapping):
        return {key: jsonable(inner) for key, inner in by_name(value).items()}
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return jsonable(listed)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}, which has no form as text.")


def json_text(value: Any, *, ensure_ascii: bool = True) -> str:
    """Write what is `jsonable`. JSON has no word for infinity, but 1e999 is read as that."""
    text = json.dumps(value, ensure_ascii=ensure_ascii)
    if "Infinity" not in text:
        return text
    return _TEXT_OR_INFINITY.sub(lambda found: found[1] or "1e999", text)

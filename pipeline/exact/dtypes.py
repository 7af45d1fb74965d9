"""The NumPy type that holds all the values of some arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

#: Values never pass from one family to another: True is not 1, and 1 is not "1".
_FAMILIES = {**dict.fromkeys("iufc", "number"), **dict.fromkeys("UT", "text")}


class NoCommonType(ValueError):
    """No type holds all the values of some parts."""

    def __init__(self, types: Mapping[int, Any], subject: str = "") -> None:
        super().__init__(types, subject)
        #: Each part's type, by its position; and what the parts are, such as "column 'id'".
        self.types, self.subject = types, subject

    def naming(self, name_of: Callable[[int], str]) -> str:
        """Say which part is the first to have each type."""
        firsts: dict[Any, int] = {}
        for position, dtype in self.types.items():
            firsts.setdefault(dtype, position)
        found = [f"{type_name(dtype)} in {name_of(n)}" for dtype, n in firsts.items()][:4]
        of = f" of {self.subject}" if self.subject else ""
        return f"no type holds all the values{of}, which are {' and '.join(found)}"

    def __str__(self) -> str:
        return self.naming("part {}".format)


def type_name(dtype: Any) -> str:
    if (categories := getattr(dtype, "categories", None)) is not None:
        return f"the {'ordered ' * bool(dtype.ordered)}categories {categories.tolist()!r:.60}"
    return str(dtype)


def common_dtype(arrays: Sequence[np.ndarray], *, objects: bool = False) -> np.dtype:
    """Return NumPy's own choice if that holds every value, and otherwise a type that does."""
    filled = {n: array for n, array in enumerate(arrays) if array.size} or {0: arrays[0]}
    own = list(dict.fromkeys(array.dtype for array in filled.values()))
    if len(own) == 1:
        return own[0]
    if (names := own[0].names) and all(dtype.names == names for dtype in own):
        fields = [common_dtype([x[name] for x in arrays], objects=objects) for name in names]
        own.insert(
            0, np.dtype([(n, x, own[0][n].shape) for n, x in zip(names, fields, strict=True)])
        )
    for dtype in own[:1] if names else candidates(own):
        if all(holds(dtype, array) for array in filled.values()):
            return dtype
    if objects or np.dtype(object) in own:
        return np.dtype(object)
    raise NoCommonType({n: array.dtype for n, array in filled.items()})


def candidates(dtypes: Sequence[np.dtype]) -> Iterator[np.dtype]:
    """Yield the types that might hold values of all these, the best first."""
    with suppress(TypeError, OverflowError):
        yield np.result_type(*dtypes)
    yield from (dtype for dtype in dtypes if dtype.kind not in "iu")
    yield from map(np.dtype, (np.int64, np.uint64))


def holds(dtype: np.dtype, array: np.ndarray) -> bool:
    """Tell whether a cast would leave every value as it is. Masked ones do not count."""
    own = array.dtype
    if own == dtype or dtype.kind == "O":
        return True
    if own.names or dtype.names:
        return own.names == dtype.names and all(
            own[name].shape == dtype[name].shape and holds(dtype[name].base, array[name])
            for name in own.names or ()
        )
    values = array.compressed() if isinstance(array, np.ma.MaskedArray) else np.asarray(array)
    if not values.size:
        return True
    if _FAMILIES.get(own.kind, own.kind) != _FAMILIES.get(dtype.kind, dtype.kind):
        return False
    if own.kind == "c" and dtype.kind != "c":
        return False
    if own.kind in "iu" or dtype.kind in "iu":
        if own.kind == "f" and not (np.isfinite(values) & (values == np.floor(values))).all():
            return False
        lowest, highest = _whole_numbers_in(dtype)
        return lowest <= int(values.min()) and int(values.max()) <= highest
    try:
        with np.errstate(all="ignore"):
            back = values.astype(dtype, casting="same_kind").astype(own)
    except (TypeError, OverflowError):
        return False
    return bool(((back == values) | (values != values)).all())


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to a type that `holds` the values."""
    if array.dtype == dtype:
        return array
    if dtype.kind == "O" and array.dtype.kind in "Mm":  # NumPy would give counts of nanoseconds.
        times = np.fromiter(np.asarray(array).flat, object, array.size).reshape(array.shape)
        return (
            np.ma.array(times, mask=array.mask) if isinstance(array, np.ma.MaskedArray) else times
        )
    with np.errstate(invalid="ignore"):  # A NaN may lie under a mask.
        return array.astype(dtype)


def _whole_numbers_in(dtype: np.dtype) -> tuple[int, int]:
    """Return the range in which a type has every whole number."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    highest = 2 ** (np.finfo(dtype).nmant + 1)
    return -highest, highest

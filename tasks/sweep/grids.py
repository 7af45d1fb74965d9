"""Grids of parameters, and the trials that they stand for."""

import copy
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, KeysView, Mapping, Set, Sized
from contextlib import suppress
from pickle import PicklingError
from typing import Any, NamedTuple, Self

import cloudpickle

from shoal._errors import InputError, whole_number

Point = dict[str, Any]

MOST_CALLS = 10_000_000


class Trial(tuple[Any, ...]):
    """One repeat of one point, whatever the order of its axes.

    It is a flat tuple, so that a checkpoint notices when a file among its values has changed.
    """

    @classmethod
    def of(cls, point: Point, repeat: int) -> Self:
        names = tuple(sorted(point))
        return cls((names, repeat, *(point[name] for name in names)))

    @property
    def repeat(self) -> int:
        return int(self[1])

    @property
    def point(self) -> Point:
        return dict(zip(self[0], self[2:], strict=True))

    def arguments(self) -> Point:
        """Return values that a function may change, although other trials hold them too."""
        return {name: _copy(value) for name, value in self.point.items()}

    def __repr__(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in [*self.point.items(), ("repeat", self.repeat)])


class Outcome(NamedTuple):
    seed: int
    outputs: dict[str, Any]
    seconds: float
    error: str | None = None


def _copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # A module or a connection can only be shared.
        return value


def axes_of(grid: Mapping[Any, Any]) -> dict[str, list[Any]]:
    """Return each axis as a list. A lone value, text included, is an axis of one."""
    axes = {}
    for name, values in grid.items():
        if not isinstance(name, str):
            raise InputError(f"A parameter's name must be text, not {name!r}.")
        if isinstance(values, Set) and not isinstance(values, KeysView):
            raise InputError(f"The axis {name!r} is a set, which has no order. Give a list.")
        axes[name] = [values] if _is_lone(values) else listed(values, f"The axis {name!r}")
    return axes


def listed(values: Iterable[Any], owner: str) -> list[Any]:
    """List what may be a vast range or an endless iterator, if it is neither."""
    with suppress(OverflowError):  # A range may be too long to have a length.
        if not isinstance(values, Sized) or len(values) <= MOST_CALLS:
            found = list(itertools.islice(values, MOST_CALLS + 1))
            if len(found) <= MOST_CALLS:
                return found
    raise InputError(f"{owner} has more values than the limit of {MOST_CALLS:,}. Take fewer.")


def check_size(parts: Iterable[Mapping[str, Sized]], repeats: int, unit: str = "repeats") -> None:
    """Refuse products of axes that come to too many calls, before any point is made."""
    points = sum(math.prod(map(len, axes.values())) for axes in parts)
    if max(points, 1) * repeats > MOST_CALLS:
        raise InputError(
            f"The grid has {_count(points)} points, and {_count(repeats)} {unit} of each: over the "
            f"limit of {MOST_CALLS:,} calls. Thin the axes, or draw some points at random and "
            "pass them as a list of dicts."
        )


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"about 1e{math.log10(number):.0f}"


def _is_lone(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return True
    # A table would give its columns' names, and an ensemble or a network its parts.
    is_whole = any(hasattr(type(value), x) for x in ("columns", "data_vars", "fit", "forward"))
    return is_whole or getattr(value, "ndim", 1) == 0


def points_of(grid: Any, repeats: int = 1) -> tuple[list[str], list[Point]]:
    """Return a grid's parameters, and its points with the last axis changing fastest."""
    parts = [grid] if isinstance(grid, Mapping) else grid
    parts = listed(parts, "The grid") if isinstance(parts, Iterable) else [parts]
    if not all(isinstance(part, Mapping) for part in parts):
        raise InputError("grid must be a dict of each parameter's values, or a list of such dicts.")
    products = [axes_of(part) for part in parts]
    check_size(products, whole_number("repeats", repeats, 1))
    points = [
        dict(zip(axes, values, strict=True))
        for axes in products
        for values in itertools.product(*axes.values())
    ]
    return list(dict.fromkeys(name for axes in products for name in axes)), points


def trials_of(points: list[Point], repeats: int) -> list[Trial]:
    """Repeat each point. One that is listed twice counts on, and so gets other seeds."""
    seen: Counter[Hashable] = Counter()
    trials = []
    for point in points:
        known = frozenset((name, label(value)) for name, value in point.items())
        trials += [Trial.of(point, seen[known] + n) for n in range(repeats)]
        seen[known] += repeats
    return trials


def label(value: Any) -> Hashable:
    """Return something hashable that is equal for equal values, and tells 1 from 1.0 and True."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return "float", repr(value)  # NaN is not NaN.
    if type(value) in (list, tuple):
        return type(value).__name__, *map(label, value)
    if type(value) is dict:
        return "dict", *map(label, value.items())
    # Two estimators that were made alike are unequal, and yet are given one seed.
    if not isinstance(value, Hashable) or hasattr(type(value), "get_params"):
        with suppress(TypeError, PicklingError):
            return bytes(cloudpickle.dumps(value))
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value).__name__, value


def parameters_of(fn: Callable[..., Any]) -> Collection[str]:
    try:
        return inspect.signature(fn).parameters
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return ()


def check_calls(fn: Any, points: list[Point], others: Collection[str], complete: bool) -> None:
    """Refuse a function that cannot take each point by keyword, along with `others`."""
    if not callable(fn):
        raise InputError(f"fn must be a function, not {fn!r}.")
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return
    bind = signature.bind if complete else signature.bind_partial
    for names in dict.fromkeys(map(tuple, points)):
        try:
            bind(**dict.fromkeys([*names, *others]))
        except TypeError as error:
            raise InputError(
                f"The function takes {signature}, so the parameters {list(names)} do not fit it: "
                f"{error}."
            ) from None


def check_free(names: Iterable[str], taken: Collection[str], taker: str) -> None:
    for name in names:
        if name in taken:
            raise InputError(f"The parameter {name!r} has the name of {taker}. Rename it.")

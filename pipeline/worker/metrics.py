"""A workload's own figures for the dashboard, gathered on the thread that runs its code."""

import math
import threading
from typing import NamedTuple

from shoal._errors import InputError, whole_number

_MOST_WAITING = 1000


class Iteration(NamedTuple):
    done: int
    total: int | None


class UserMetrics(NamedTuple):
    #: Points of series, in the order in which they were given.
    values: list[tuple[str, float]]
    counts: dict[str, float]
    #: The latest, if there is one.
    iterations: list[Iteration]


_thread = threading.local()


def record(**values: float) -> None:
    """Add a point to each named series on the run's dashboard, as in `record(loss=0.31)`.

    Call it in an item or a `then` function. Outside a run it does nothing.

    A run keeps at most twelve series.
    """
    waiting = _waiting().values
    waiting += [(name, _number(name, value)) for name, value in values.items()]
    del waiting[:-_MOST_WAITING]


def count(**amounts: float) -> None:
    """Add to named totals, which the run's dashboard shows with their rates: `count(pairs=500)`.

    Call it in an item or a `then` function. Outside a run it does nothing.

    A run keeps at most twelve totals.
    """
    counts = _waiting().counts
    for name, amount in amounts.items():
        if math.isfinite(number := _number(name, amount)):
            counts[name] = counts.get(name, 0) + number


def record_iteration(done: int, total: int | None = None) -> None:
    """Say how many iterations of a loop are done, for the run's progress and time left.

    Call it in a `then` function that returns the next iteration's job. Elsewhere it does nothing.
    """
    done = whole_number("done", done)
    _waiting().iterations[:] = [
        Iteration(done, None if total is None else whole_number("total", total, done))
    ]


def take() -> UserMetrics | None:
    """Return what this thread has recorded since the last call."""
    return vars(_thread).pop("figures", None)


def _waiting() -> UserMetrics:
    figures: UserMetrics = vars(_thread).setdefault("figures", UserMetrics([], {}, []))
    return figures


def _number(name: str, value: float) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"The figure {name} must be a number, not {value!r}.") from None

"""Cutting work into parts of equal cost, before a run."""

import heapq
from collections.abc import Iterable
from typing import Any

from shoal._errors import InputError, real_number, whole_number

_MOST_PARTS = 10_000_000


def balance(costs: Iterable[float], parts: int) -> list[list[int]]:
    """Split positions into `parts` groups of nearly equal total cost.

    The most expensive goes first, each to the lightest group so far, so the heaviest group is
    within 4/3 of the best possible (Graham, 1969). Each group is in ascending order.

    >>> balance([5, 1, 3, 2, 1], parts=2)
    [[0, 1], [2, 3, 4]]
    """
    weights, parts = checked_costs(costs), whole_number("parts", parts, 1, _MOST_PARTS)
    groups: list[list[int]] = [[] for _ in range(parts)]
    lightest = [(0.0, 0, number) for number in range(parts)]
    for position in sorted(range(len(weights)), key=weights.__getitem__, reverse=True):
        load, count, number = lightest[0]
        groups[number].append(position)
        heapq.heapreplace(lightest, (load + weights[position], count + 1, number))
    return [sorted(group) for group in groups]


def checked_costs(costs: Any) -> list[float]:
    try:
        listed = costs.tolist() if hasattr(costs, "tolist") else list(costs)
        numbers = [float(cost) for cost in listed]
    except (TypeError, ValueError):
        raise InputError("cost must be a function, or a sequence with a number an item.") from None
    for position, cost in enumerate(numbers):
        if not 0 <= cost < float("inf"):
            real_number(f"The cost of item {position}", cost, 0)
    return numbers

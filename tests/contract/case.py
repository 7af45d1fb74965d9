"""What the contract suite needs to know about a workload."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """One public call of a workload. Each `cases/*.py` lists its own in `CASES`."""

    name: str
    #: Seeded keyword arguments for `build`, enough for at least eight units of work.
    inputs: Callable[[], dict[str, Any]]
    #: Returns the Job.
    build: Callable[..., Any]
    #: Asserts that `result` agrees with a slow, independent oracle: `check(result, **inputs)`.
    check: Callable[..., None]
    #: Pairs of (arguments that replace some inputs, a pattern that the InputError must match).
    bad_inputs: Callable[[], list[tuple[dict[str, Any], str]]]
    #: The part of a result to compare bit for bit: arrays, frames, datasets, lists and dicts.
    essence: Callable[[Any], Any] = lambda result: result
    #: How many units every run repeats, since they only read what a `group_by` scatters.
    unsaved: int = 0

"""A seeded, weighted mix of iterables."""

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from shoal._errors import InputError, real_number, whole_number

Weights = Iterable[float] | Callable[[int], Iterable[float]] | None

_END = object()


def check_host(host: int, hosts: int) -> tuple[int, int]:
    host, hosts = whole_number("host", host), whole_number("hosts", hosts, 1)
    if host >= hosts:
        raise InputError(f"host counts from 0, so it must be below hosts={hosts}, not {host}.")
    return host, hosts


def mix(
    sources: Iterable[Iterable[Any]],
    weights: Weights = None,
    *,
    seed: int = 0,
    epoch: int = 0,
    host: int = 0,
    at_end: str = "drop",
) -> Iterator[Any]:
    """Yield the sources' records, each from a source drawn in proportion to its weight.

    Parameters
    ----------
    sources
        Any iterables. Each keeps its own order.
    weights
        A number for each source, or a function from the step, 0 for the first record, to those
        numbers. Equal by default. A source is never drawn while its weight is 0.
    seed, epoch, host
        The draws depend on these alone.
    at_end : "drop", "stop" or "cycle"
        When a source ends: go on with the others, end the mix, or start that source again. To
        cycle an iterator, its records are kept in memory.

    Examples
    --------
    >>> "".join(mix(["abc", "XYZ"], lambda step: [step % 2, 1 - step % 2]))
    'XaYbZc'
    """
    listed = list(sources) if isinstance(sources, Iterable) else []
    if not listed or isinstance(sources, str | Mapping) or not all(map(_is_iterable, listed)):
        raise InputError("mix needs a list of one or more iterables.")
    if at_end not in ("drop", "stop", "cycle"):
        raise InputError(f'at_end must be "drop", "stop" or "cycle", not {at_end!r}.')
    key = whole_number("epoch", epoch), whole_number("host", host)
    draws = _uniform(whole_number("seed", seed), key)
    streams = [_cycle(source) if at_end == "cycle" else iter(source) for source in listed]
    if not callable(weights):
        weights = _checked([1] * len(listed) if weights is None else weights, len(listed), "")
    return _mixed(streams, weights, draws, stop=at_end == "stop")


def _is_iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")


def _checked(weights: Any, count: int, when: str) -> list[float]:
    listed = list(weights) if isinstance(weights, Iterable) else []
    if len(listed) != count or isinstance(weights, Mapping):
        raise InputError(f"weights{when} must list {count} numbers, not {weights!r:.80}.")
    numbers = [real_number(f"Weight {n}{when}", weight, 0) for n, weight in enumerate(listed)]
    if not (largest := max(numbers)):
        raise InputError(f"Every weight{when} is 0, so there is nothing to draw.")
    return [number / largest for number in numbers]  # So that their sum cannot overflow.


def _uniform(seed: int, key: tuple[int, int]) -> Iterator[float]:
    import numpy as np

    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    while True:
        yield from rng.random(1024).tolist()


def _cycle(source: Iterable[Any]) -> Iterator[Any]:
    if isinstance(source, Iterator):
        yield from itertools.cycle(source)
        return
    while (first := next(records := iter(source), _END)) is not _END:  # An empty one must end.
        yield first
        yield from records


def _mixed(
    streams: list[Iterator[Any]], weights: Any, draws: Iterator[float], stop: bool
) -> Iterator[Any]:
    live, changing = [1.0] * len(streams), callable(weights)
    bounds: list[float] = []
    for step in itertools.count():
        now = _checked(weights(step), len(streams), f" at step {step}") if changing else weights
        while True:
            if changing or not bounds:
                bounds = list(itertools.accumulate(map(float.__mul__, now, live)))
            if not bounds[-1]:
                return
            chosen = bisect_right(bounds, next(draws) * bounds[-1])
            if (record := next(streams[chosen], _END)) is not _END:
                break
            if stop:
                return
            live[chosen], bounds = 0.0, []
        yield record

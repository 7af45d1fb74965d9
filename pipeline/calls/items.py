"""Calls as a stage's items, without the function and the large arguments that are sent once."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.pipeline.errors import describe
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.serialize.memmaps import writable_map_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.copying.changes import Observation
from shoal.pipeline.worker.copying.copies import copy_of

#: A function, its arguments and its keywords, as `delayed` gives them.
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


class Common(NamedTuple):
    """Stands in a call for a value that is sent once."""

    name: str


class _Rest(NamedTuple):
    """The function and keywords of a call, if it is not just the first call's function."""

    function: Any
    kwargs: dict[str, Any]


def checked_call(call: Any) -> Call:
    if type(call) is not tuple or len(call) != 3 or not callable(call[0]):
        raise InputError(f"Parallel takes delayed(function)(arguments), not {describe(call)}.")
    return call


def as_items(calls: Iterable[Any], shared: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Turn each call into an item: its arguments, then perhaps a `_Rest`, less what is shared."""
    find = {id(value): Common(name) for name, value in shared.items()}.get
    usual, has_shared_arguments = shared.get("function"), len(shared) > 1
    for call in calls:
        try:
            function, args, kwargs = call
        except (TypeError, ValueError):
            function = None
        if function is not usual:
            checked_call(call)
        if has_shared_arguments:
            args = tuple(find(id(value), value) for value in args)
            kwargs = {name: find(id(value), value) for name, value in kwargs.items()}
        if function is usual and not kwargs:
            yield args
        else:
            yield (*args, _Rest(find(id(function), function), kwargs))


def make_call(
    item: tuple[Any, ...], /, function: Any = None, initializer: Any = None, **shared: Any
) -> Any:
    kwargs: dict[str, Any] = {}
    if item and type(item[-1]) is _Rest:
        item, (own, kwargs) = item[:-1], item[-1]
        function = function if type(own) is Common else own
    if shared:
        item, kwargs = filled(item, kwargs, shared)
    return initializer.call(function, item, kwargs) if initializer else function(*item, **kwargs)


def filled(
    args: Iterable[Any], kwargs: dict[str, Any], shared: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return a call's arguments with the shared values in their places."""
    return (
        tuple(shared[x.name] if type(x) is Common else x for x in args),
        {name: shared[x.name] if type(x) is Common else x for name, x in kwargs.items()},
    )


def can_be_shared(value: Any, least_bytes: float) -> bool:
    """A writable `numpy.memmap` goes with each call, by its file, so that writes reach that."""
    if size_of(value) < least_bytes:
        return False
    maps: list[Any] = []
    Reach(lambda part: maps.append(writable_map_of(part))).add(value)
    return all(whole is None for whole in maps)


def first_two(
    calls: Iterator[Any], least_bytes: float, are_fixed: bool
) -> tuple[list[Call], dict[str, Any]]:
    """Draw two calls. Return them, with the first's function and the large arguments of both."""
    first = [checked_call(call) for call in islice(calls, 1)]
    if not first:
        return [], {}
    function, args, kwargs = first[0]
    given = [*args, *kwargs.values()]
    # A generator may fill the same buffer again for the next call.
    as_drawn = list(given if are_fixed else copy_of(given))
    seen = [
        None if are_fixed or size_of(value) < least_bytes else Observation(value, in_full=True)
        for value in given
    ]
    first += [checked_call(call) for call in islice(calls, 1)]
    theirs = [id(x) for _, args, kwargs in first[1:] for x in (*args, *kwargs.values())]
    shared = {"function": function}
    for number, (value, before) in enumerate(zip(given, seen, strict=True)):
        is_common = id(value) in theirs and can_be_shared(value, least_bytes)
        if is_common and (before is None or before.still_holds()):
            shared[f"argument_{number}"] = as_drawn[number] = value
    keywords = dict(zip(kwargs, as_drawn[len(args) :], strict=True))
    return [(function, tuple(as_drawn[: len(args)]), keywords), *first[1:]], shared


def leaving_unchanged(calls: Iterator[Any], shared: dict[str, Any]) -> Iterator[Any]:
    """Return the calls, and at their end refuse them if an argument that went once has changed."""
    seen = [Observation(shared[name], in_full=True) for name in shared if name != "function"]

    def check() -> Iterator[Any]:
        for changed in (x.value for x in seen if not x.still_holds()):
            raise InputError(
                f"An argument ({describe(changed)}) was sent once for all calls, and has changed "
                "since. Give each call its own copy, or pass max_nbytes=None."
            )
        yield from ()

    return chain(calls, check()) if seen else calls

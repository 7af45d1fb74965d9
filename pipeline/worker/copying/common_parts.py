"""Objects that several items have in common, or that an item has with the shared inputs."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from types import BuiltinFunctionType, FunctionType
from typing import Any

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.introspect.linked import is_known_by_identity
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.serialize.pickles import module_drawing
from shoal.pipeline.worker.copying.changes import Observation
from shoal.pipeline.worker.copying.copies import IMMUTABLE, are_plain, copy_of, is_flat
from shoal.pipeline.worker.copying.generators import is_generator, refuse_in_items

_SAMPLE = 8
_SHELL_SIZE = 16
_UNCHANGING = frozenset([*IMMUTABLE, FunctionType, BuiltinFunctionType, type])


def without_common_generator(items: Iterable[Any]) -> Iterator[Any]:
    """Yield the items, but refuse a generator that two of the first have: each would get a copy."""
    met: dict[int, Any] = {}

    def checked(item: Any) -> Any:
        own: dict[int, Any] = {}

        def visit(part: Any) -> bool:
            if is_generator(part) and not is_a(part, "numpy.random", "SeedSequence"):
                own[id(part)] = part
            return is_generator(part) or isinstance(part, type)

        if type(item) not in IMMUTABLE and not is_flat(item):
            Reach(visit).add(item)
        for number in own.keys() & met.keys():
            if module_drawing(own[number]) is None:
                refuse_in_items(own[number])
        met.update(own)
        return item

    rest = iter(items)
    return chain(map(checked, islice(rest, _SAMPLE)), rest)


def refuse_common_generator(items: Iterable[Any]) -> None:
    list(islice(without_common_generator(items), _SAMPLE))


def refuse_keys(items: Iterable[Any], inputs: Any) -> None:
    """Refuse items that the inputs look up by identity, since no copy would be found."""
    parts = [part for item in items for part in (item if type(item) is tuple else [item])]
    suspects = {id(x): x for x in parts if is_known_by_identity(x) and not isinstance(x, partial)}
    reached = Reach().add(inputs).met if suspects else {}
    for item in [x for number, x in suspects.items() if number in reached][:1]:
        holders = [x for x in gc.get_referrers(item) if isinstance(x, dict | set | frozenset)]
        if any(item in holder for holder in holders):
            raise InputError(
                f"The items are keys of a dict or a set, but a {type(item).__name__} equals no "
                "copy of itself, and each call gets a copy. Give its class __eq__ and __hash__, as "
                "dataclass(frozen=True) does, or map over the items' positions."
            )


def repeated_members(items: Sequence[Any]) -> dict[Any, Any]:
    """Return the one mutable object that the first two items both have, as in `(n, table)`."""
    if len(items) < 2 or len(members := members_of(items[0])) != 1:
        return {}
    is_common = [*map(id, members_of(items[1]))] == [id(members[0])]
    return {("item",): members[0]} if is_common and not is_a(members[0], "numpy", "ndarray") else {}


def members_of(item: Any) -> list[Any]:
    """Return the mutable objects in the tuples and small dicts that make up a call's arguments."""
    if not _is_shell(item):
        return [] if type(item) in _UNCHANGING else [item]
    members = []
    for part in item.values() if type(item) is dict else item:
        if type(part) not in _UNCHANGING:
            members += members_of(part)
    return members


def with_member(item: Any, new: Any) -> Any:
    """Return a copy of an item that has at most one mutable member, with `new` for that."""
    if not _is_shell(item):
        return item if type(item) in _UNCHANGING else new
    is_dict = type(item) is dict
    parts = [
        x if type(x) in _UNCHANGING else with_member(x, new)
        for x in (item.values() if is_dict else item)
    ]
    return dict(zip(item, parts, strict=True)) if is_dict else tuple.__new__(type(item), parts)


def _is_shell(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return len(value) <= _SHELL_SIZE and are_plain(value)
    is_named = kind.__base__ is tuple and hasattr(kind, "_fields") and not kind.__dictoffset__
    return (kind is tuple or is_named) and len(value) <= _SHELL_SIZE


def as_yielded(items: Iterable[Any]) -> Iterator[Any]:
    """Yield copies. An object that comes again unchanged keeps its copy, and so travels once."""
    seen, last, copy = None, None, None
    immutable = IMMUTABLE  # Locals are quicker, and so is this loop than any call.
    for item in items:
        for part in item if type(item) is tuple else (item,):
            if type(part) not in immutable:
                break
        else:
            yield item
            continue
        if len(members := members_of(item)) > 1:
            yield copy_of(item)
        else:
            if members and not (seen and seen.value is members[0] and seen.still_holds()):
                seen = Observation(last, in_full=True) if members[0] is last else None
                last, copy = members[0], copy_of(members[0])
            yield with_member(item, copy)

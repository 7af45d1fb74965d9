"""Objects that several items have in common, or that an item has with the shared inputs."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from shoal._lazy import is_a
from shoal.cluster.errors import InputError
from shoal.pipeline.graph.copies import IMMUTABLE, are_plain, copy_of, is_flat
from shoal.pipeline.graph.generators import is_generator, refuse_in_items
from shoal.pipeline.graph.observation import Observation
from shoal.pipeline.isolation.linked import is_known_by_identity
from shoal.pipeline.isolation.packing import module_drawing
from shoal.pipeline.isolation.reach import Reach

_SAMPLE = 8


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
    if len(items) < 2 or not (type(items[0]) is type(items[1]) is tuple):
        return {}
    member = sole_mutable_member(items[0])
    is_common = member is not None and member is sole_mutable_member(items[1])
    return {("item",): member} if is_common and not is_a(member, "numpy", "ndarray") else {}


def sole_mutable_member(item: Any) -> Any:
    mutable = [x for x in item if type(x) not in IMMUTABLE] if type(item) is tuple else []
    return mutable[0] if len(mutable) == 1 else None


def with_member(item: tuple[Any, ...], old: Any, new: Any) -> tuple[Any, ...]:
    return tuple(new if member is old else member for member in item)


def as_yielded(items: Iterable[Any]) -> Iterator[Any]:
    """Yield copies. An object that comes again unchanged keeps its copy, and so travels once."""
    seen, last, copy = None, None, None
    for item in items:
        if type(item) is tuple and are_plain(item):
            yield item
        elif (member := sole_mutable_member(item)) is None:
            yield copy_of(item)
        else:
            if not (seen and seen.value is member and seen.still_holds()):
                seen = Observation(member, in_full=True) if member is last else None
                last, copy = member, copy_of(member)
            yield with_member(item, member, copy)

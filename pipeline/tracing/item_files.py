"""The files that an item names. It depends on them, whether or not it is heard to read them."""

import functools
from collections.abc import Sequence
from typing import Any

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.named_files import Named, is_like_a_path, may_be_an_input, paths_among
from shoal.pipeline.tracing.states import FILE, OUTPUT, TREE, States, is_plain_path, key, split

_NUMBERS = frozenset([type(None), bool, int, float, complex])
_ATOMS = _NUMBERS | {str, bytes}


class ItemFiles:
    def __init__(self) -> None:
        # Many items may name the same folder.
        self._tree = functools.lru_cache(4096)(functools.partial(states.state_of, TREE))

    def named_by_each(self, items: Sequence[Any], offsets: range) -> dict[int, States]:
        """Return, by offset, the state of the files that items name, before they run."""
        if type(items) is range or _NUMBERS.issuperset(map(type, items)):
            return {}
        return {n: named for n in offsets if (named := self.states_of(_paths_in(items[n])))}

    def states_of(self, paths: list[str]) -> States:
        found = {}
        for path in paths:
            state = states.state_of(FILE, path)
            if state != states.IS_FOLDER and (state or is_like_a_path(path)):
                found[key(FILE, path)] = state
            elif state and may_be_an_input(path):
                found[key(TREE, path)] = self._tree(path)
        return found


def _paths_in(item: Any) -> list[str]:
    arguments = item if isinstance(item, tuple) else (item,)
    if inner := [argument for argument in arguments if _may_hold_paths(argument)]:
        named = Named(*inner)
        return [*paths_among(item), *named.paths, *named.mapped]
    return paths_among(item)


def _may_hold_paths(value: Any) -> bool:
    """Spare plain values and flat rows a search, which costs more than they do."""
    if type(value) in (list, set, dict):
        members = [*value, *value.values()] if type(value) is dict else value
        return any(type(x) not in _ATOMS or (type(x) is str and is_like_a_path(x)) for x in members)
    return type(value) not in _ATOMS and not is_plain_path(value)


def first_path_of(item: Any) -> list[str]:
    return paths_among(item[:1] if isinstance(item, tuple) else item)


def without_outputs(named: States, item: Any) -> States:
    """Leave out what has changed while the item ran, which would look changed in every run.

    Its first argument, if that was a file, stays an input, and so does a map that it wrote to.
    """
    found, first = {}, first_path_of(item)
    for name, before in named.items():
        kind, path = split(name)
        if (after := states.state_of(kind, path)) == before:
            found[name] = before
        elif before is None:
            found[key(OUTPUT, path)] = after
        elif kind == FILE and (path in first or path in Named(item).mapped):
            found[name] = before
    return found

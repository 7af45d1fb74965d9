"""What one unit has read and written. A change to any of it runs that unit again."""

import functools
import json
import os
from typing import Any

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.named_files import Named, is_like_a_path, may_be_an_input, paths_among
from shoal.pipeline.tracing.states import (
    FILE,
    LOG,
    OUTPUT,
    TREE,
    VARIABLE,
    WORKED_IN,
    States,
    is_plain_path,
    key,
    split,
)
from shoal.pipeline.worker.copying.copies import IMMUTABLE, is_flat


class UnitReads:
    """Makes and checks the records that a checkpoint keeps beside its results."""

    def __init__(self, checkpoint: os.PathLike[str], *, elsewhere: bool) -> None:
        self._checkpoint, self._elsewhere = os.path.join(checkpoint, ""), elsewhere
        self._folder, variables = os.getcwd(), dict(os.environ)
        # Many units may have read the same things.
        self._state = functools.lru_cache(4096)(lambda name: states.state_now(name, variables))

    def named_by(self, item: Any) -> States:
        """Return the state of the files that an item names, before it runs."""
        paths, inner = paths_among(item), []
        for argument in item if isinstance(item, tuple) else (item,):
            if type(argument) is not tuple and is_flat(argument):  # A search costs more than a row.
                members = argument.values() if isinstance(argument, dict) else argument
                if any(is_plain_path(x) or (type(x) is str and is_like_a_path(x)) for x in members):
                    inner.append(argument)
            elif type(argument) not in IMMUTABLE and not is_plain_path(argument):
                inner.append(argument)
        if inner:
            named = Named(*inner)
            paths += [*named.paths, *named.mapped]
        return self.states_of(paths)

    def states_of(self, paths: list[str]) -> States:
        found = {}
        for path in paths:
            state = states.state_of(FILE, path)
            if state != states.IS_FOLDER and (state or is_like_a_path(path)):
                found[key(FILE, path)] = state
            elif state and may_be_an_input(path) and self._counts(key(TREE, path)):
                found[key(TREE, path)] = self._state(key(TREE, path))
        return found

    def without_outputs(self, named: States, item: Any) -> States:
        """Leave out what has changed while the item ran, which would look changed in every run.

        Its first argument, if that was a file, stays an input, and so does a map that it wrote to.
        """
        found, first = {}, paths_among(item[:1] if isinstance(item, tuple) else item)
        for name, before in named.items():
            kind, path = split(name)
            if (after := states.state_of(kind, path)) == before:
                found[name] = before
            elif before is None:
                found[key(OUTPUT, path)] = after
            elif kind == FILE and (path in first or path in Named(item).mapped):
                found[name] = before
        return found

    def record(self, named: States, touched: States) -> States:
        """Join what a unit names to what it was heard to touch, which says more."""
        written, files = states.written_in(touched), states.files_in(touched)
        found = {}
        for name, state in named.items():
            kind, path = split(name)
            is_heard = kind == TREE and any(x.startswith(path + os.sep) for x in files)
            if not is_heard and path not in written:
                found[name] = state
        for name, state in self.seen_here(touched).items():
            if (kind := split(name)[0]) != LOG:
                found.setdefault(name, self._state(name) if kind == VARIABLE else state)
        here = os.path.join(self._folder, "")
        is_tied = any(split(name)[1].startswith(here) for name in found)
        return found | {WORKED_IN: self._folder} if is_tied else found

    def seen_here(self, touched: States) -> States:
        """Leave out the checkpoint's own files, and those of a worker's own disk."""
        return {
            name: state
            for name, state in touched.items()
            if self._counts(name) and not (self._elsewhere and _is_unseen(name, state))
        }

    def change_in(self, record: States, *, exact: bool) -> str | None:
        """Return the key of something that has changed. Unless `exact`, an output may be edited."""
        old_folder = record.get(WORKED_IN, self._folder)
        for name, old in record.items():
            kind, path = split(name)
            now = old if name == WORKED_IN else self._state(name)
            if old_folder != self._folder and kind != VARIABLE and name != WORKED_IN:
                now = states.state_after_a_move(kind, path, old, old_folder)
            if _is_lost(now, old) if kind == OUTPUT and not exact else now != old:
                return name
        return None

    def _counts(self, name: str) -> bool:
        kind, path = split(name)
        whole = os.path.join(os.path.abspath(path), "")
        holds_it = kind == TREE and self._checkpoint.startswith(whole)
        return not (holds_it or whole.startswith(self._checkpoint))


def loads(text: str) -> States:
    """Read a record. One that is damaged can never hold."""
    try:
        return dict(json.loads(text or "{}"))
    except (ValueError, TypeError):
        return {key(FILE, ""): "damaged"}


def _is_lost(now: Any, old: Any) -> bool:
    is_emptied = isinstance(now, list) and isinstance(old, list) and old[0] > now[0] == 0
    return now is None or is_emptied


def _is_unseen(name: str, state: Any) -> bool:
    kind, path = split(name)
    return state is not None and kind != states.PATTERN and not os.path.lexists(path)

"""What one unit has read and written. A change to any of it runs that unit again."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.states import LOG, OUTPUT, TREE, VARIABLE, WORKED_IN, States, split


class UnitReads:
    """Makes and checks the records that a checkpoint keeps beside its results."""

    def __init__(self, checkpoint: os.PathLike[str], *, elsewhere: bool) -> None:
        self._checkpoint, self._elsewhere = os.path.join(checkpoint, ""), elsewhere
        self._folder, variables = os.getcwd(), dict(os.environ)
        # Many units may have read the same things.
        self._state = functools.lru_cache(4096)(lambda name: states.state_now(name, variables))

    def look_again(self) -> None:
        """Hear that the driver may have changed files."""
        self._state.cache_clear()

    def record(self, named: States, touched: States) -> States:
        """Join what a unit names to what it was heard to touch, which says more."""
        written, files = states.written_in(touched), states.files_in(touched)
        found = {}
        for name, state in self.seen_here(named).items():
            kind, path = split(name)
            is_heard = kind == TREE and any(x.startswith(path + os.sep) for x in files)
            if not is_heard and path not in written:
                # A worker elsewhere may not see a file that its item only names.
                found[name] = self._state(name) if self._elsewhere and not state else state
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
        for name, now in self.changes_in(record):
            if exact or split(name)[0] != OUTPUT or _is_lost(now, record[name]):
                return name
        return None

    def changes_in(self, record: States) -> Iterator[tuple[str, Any]]:
        """Yield the key and the present state of all that is not as it was."""
        old_folder = record.get(WORKED_IN, self._folder)
        for name, old in record.items():
            kind, path = split(name)
            now = old if name == WORKED_IN else self._state(name)
            if old_folder != self._folder and kind != VARIABLE and name != WORKED_IN:
                now = states.state_after_a_move(kind, path, old, old_folder)
            if now != old:
                yield name, now

    def _counts(self, name: str) -> bool:
        kind, path = split(name)
        whole = os.path.join(os.path.abspath(path), "")
        holds_it = kind == TREE and self._checkpoint.startswith(whole)
        return not (holds_it or whole.startswith(self._checkpoint))


def _is_lost(now: Any, old: Any) -> bool:
    is_emptied = isinstance(now, list) and isinstance(old, list) and old[0] > now[0] == 0
    return now is None or is_emptied


def _is_unseen(name: str, state: Any) -> bool:
    kind, path = split(name)
    return state is not None and kind != states.PATTERN and not os.path.lexists(path)

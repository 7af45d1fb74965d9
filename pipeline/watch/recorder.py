"""The record of what one item, or one `setup`, has read and written."""

import os
from typing import Any

from shoal.pipeline.watch import states
from shoal.pipeline.watch.states import FILE, LOG, OUTPUT, TREE, VARIABLE, States, key, state_of


class Recorder:
    """Hears of accesses as they begin. Its methods may be called from an item's own threads."""

    def __init__(self, made_by_setup: frozenset[str] = frozenset()) -> None:
        self.folder = os.getcwd()
        self._made_by_setup = made_by_setup
        self._trees: States = {}
        self._begin()

    def _begin(self) -> None:
        self._read: States = {}
        self._written: dict[str, str] = {}
        self._given: dict[tuple[str, str], tuple[Any, str]] = {}

    def read(self, kind: str, path: str) -> None:
        name = key(kind, path)
        if name in self._read or path in self._written or path in self._made_by_setup:
            return
        if kind == TREE and name not in self._trees:  # Each item may open one large data set.
            self._trees[name] = state_of(kind, path)
        self._read[name] = self._trees[name] if kind == TREE else state_of(kind, path)

    def look_up(self, variable: str) -> None:
        self._read[key(VARIABLE, variable)] = None

    def write(self, path: str) -> None:
        self._written[path] = OUTPUT

    def append(self, path: str) -> None:
        self._written.setdefault(path, LOG)

    def hand_over(self, path: str, kind: str = FILE, if_changed: str = OUTPUT) -> None:
        """Hear of a path given to a program or a database, which may read it or write it."""
        kind = TREE if os.path.isdir(path) else kind
        if (kind, path) not in self._given and path not in self._made_by_setup:
            self._given[kind, path] = state_of(kind, path), if_changed

    def move(self, source: str, target: str) -> None:
        inside = [x for x in list(self._written) if x.startswith(source + os.sep)]
        for path in [source, *inside]:
            self._written[target + path.removeprefix(source)] = self._written.get(path, OUTPUT)
        self.write(source)

    def include(self, earlier: States) -> None:
        self._read.update(earlier)

    def take(self) -> States:
        """Return the record, and begin the next."""
        read, written, given = self._read, self._written, self._given
        if not (read or written or given):
            return {}
        self._begin()
        found = dict(read)
        for (kind, path), (before, if_changed) in list(given.items()):
            if state_of(kind, path) != before:
                written.setdefault(path, OUTPUT if before is None else if_changed)
            elif before is not None:
                found.setdefault(key(kind, path), before)
        for path, kind in list(written.items()):
            after, was_read = state_of(FILE, path), found.pop(key(FILE, path), None)
            if after is None or kind == LOG:  # What it has removed again is no output.
                found[key(LOG, path)] = None
            elif after != states.IS_FOLDER:
                found[key(OUTPUT, path)] = after
                if was_read:  # It was edited, so it is an input as the item left it.
                    found[key(FILE, path)] = after
        return found

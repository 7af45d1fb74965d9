"""The record of what one item, or one `setup`, has read and written."""

import os
from collections.abc import Callable
from itertools import islice
from typing import Any

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.states import FILE, LOG, OUTPUT, TREE, UPDATABLE, States, key, state_of

# A program's outputs are not sought in a larger folder, since each item would list all the others'.
_MOST_FILES = 1000
#: The kinds of access that a listener hears of, each with a name and a state.
READ, GIVEN, WRITTEN, APPENDED = "read", "given", "written", "appended"


class AccessLog:
    """Hears of accesses as they begin. Its methods may be called from an item's own threads."""

    def __init__(self, made_by_setup: frozenset[str] = frozenset(), trees: Any = None) -> None:
        self.folder = os.getcwd()
        #: What was read for the sake of all later items.
        self.for_all: States = {}
        self._made_by_setup = made_by_setup
        #: The folders that were only read. Each item may open the same large data set.
        self._trees: States = {} if trees is None else trees
        self._begin()

    def _begin(self) -> None:
        self._read: States = {}
        self._written: dict[str, str] = {}
        self._given: States = {}
        self._listed: dict[str, set[str]] = {}
        self._listener: Callable[[str, str, Any], object] = _ignore

    def tell(self, listener: Callable[[str, str, Any], object]) -> None:
        """Pass on what this record has, and what it gains until it is taken."""
        self._listener = listener
        for kind, found in ((READ, self._read), (GIVEN, self._given)):
            for name, state in list(found.items()):
                listener(kind, name, state)
        for path, use in list(self._written.items()):
            listener(WRITTEN if use == OUTPUT else APPENDED, path, None)

    def read(self, kind: str, path: str, for_all: bool = False) -> None:
        name = key(kind, path)
        if name in self._read or path in self._written or path in self._made_by_setup:
            return
        if kind == TREE and name not in self._trees:
            self._trees[name] = state_of(kind, path)
        self._read[name] = self._trees[name] if kind == TREE else state_of(kind, path)
        self._listener(READ, name, self._read[name])
        if for_all:
            self.for_all[name] = self._read[name]

    def look_up(self, variable: str) -> None:
        self._read[name := key(states.VARIABLE, variable)] = None
        self._listener(READ, name, None)

    def write(self, path: str) -> None:
        self._written[path] = OUTPUT
        self._listener(WRITTEN, path, None)

    def append(self, path: str) -> None:
        self._written.setdefault(path, LOG)
        self._listener(APPENDED, path, None)

    def open_for_update(self, path: str) -> None:
        self._give(UPDATABLE, path)

    def hand_over(self, path: str) -> None:
        """Hear of a path given to a program, which may read it or write it."""
        if not os.path.isdir(path):
            self._give(FILE, path)
        elif key(TREE, path) in self._trees:
            self.read(TREE, path)
        else:
            self._give(TREE, path)
            self._listed.setdefault(path, _some_files(path))

    def _give(self, kind: str, path: str) -> None:
        if key(kind, path) not in self._given and path not in self._made_by_setup:
            self._given[key(kind, path)] = state = state_of(kind, path)
            self._listener(GIVEN, key(kind, path), state)

    def move(self, source: str, target: str) -> None:
        if source not in self._written or key(FILE, source) in self._read:
            # Its content is still an input, under another name.
            self._read[key(FILE, target)] = None
        inside = [x for x in list(self._written) if x.startswith(source + os.sep)]
        for path in [source, *inside]:
            self._written[moved := target + path.removeprefix(source)] = self._written.get(
                path, OUTPUT
            )
            self._listener(WRITTEN, moved, None)
        self.write(source)

    def include(self, earlier: States) -> None:
        self._read.update(earlier)

    def take(self) -> States:
        """Return the record, and begin the next."""
        if not (self._read or self._written or self._given):
            self._listener = _ignore
            return {}
        for name, before in list(self._given.items()):
            self._settle(name, before)
        found, written = dict(self._read), dict(self._written)
        self._begin()
        gone = set()
        for path, kind in written.items():
            after, was_read = state_of(FILE, path), key(FILE, path) in found
            found.pop(key(FILE, path), None)
            if after is None or kind == LOG:  # What it has removed again is no output.
                found[key(LOG, path)] = None
                gone.add(path + os.sep)
            elif after != states.IS_FOLDER:
                found[key(OUTPUT, path)] = after
                if was_read:  # It was edited, so it is an input as the item left it.
                    found[key(FILE, path)] = after
        scratch = tuple(gone)
        return {
            x: state for x, state in found.items() if not states.split(x)[1].startswith(scratch)
        }

    def _settle(self, name: str, before: Any) -> None:
        """Decide from what became of a path whether it was read or written."""
        kind, path = states.split(name)
        if (after := state_of(kind, path)) == before:
            if before is not None:
                self._read.setdefault(name, before)
            if kind == TREE:
                self._trees[name] = before
        elif kind == TREE or after == states.IS_FOLDER:
            files = _some_files(path)
            new = files - self._listed.get(path, set()) if len(files) < _MOST_FILES else ()
            self._written.update(dict.fromkeys(new, OUTPUT))
        elif kind == UPDATABLE and before:
            self._read[key(FILE, path)] = before
            self._written.setdefault(path, OUTPUT)
        else:
            has_grown = isinstance(before, list) and after and after[0] > before[0]
            self._written.setdefault(path, LOG if has_grown else OUTPUT)


def _ignore(*_: object) -> None:
    pass


def _some_files(folder: str) -> set[str]:
    return set(islice(states.files_below(folder), _MOST_FILES))

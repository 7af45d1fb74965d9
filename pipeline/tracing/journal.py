"""What a unit has touched over all its attempts, written down as it goes.

The state that an item keeps between attempts depends on what it had read, and a killed process
can tell nobody of that afterwards.
"""

import json
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal.pipeline.tracing import hooks, states
from shoal.pipeline.tracing.access_log import APPENDED, GIVEN, READ, WRITTEN, AccessLog
from shoal.pipeline.tracing.states import (
    FILE,
    LOG,
    MADE,
    OUTPUT,
    UPDATABLE,
    VARIABLE,
    States,
    split,
)

_FILE = "journal"
#: Kinds of entry beside the log's: what the whole stage had read, a file's digest, what was given
#: to the unit and changed while it ran, and a run, with the folder that it worked in.
_FOR_STAGE, _CONTENT, _CHANGED, _RUN = "stage", "content", "changed", "run"
# So much is digested, so that a file which is written again as it was empties no folder.
_MOST_CONTENT_BYTES = 64 << 20


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        #: By kind and name, the first state that was noted.
        self._entries: dict[tuple[str, str], Any] = {}
        self._content_bytes, self._closed = 0, threading.Event()
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # A kill has cut it short.
                    kind, name, state = json.loads(line)
                    self._entries.setdefault((kind, name), state)

    def change_before(self, run: str) -> str | None:
        """Return the key of an input that has changed, if earlier attempts were other runs'.

        Within one run a unit goes on, as it would have if it had not been stopped.
        """
        if (_RUN, run) not in self._entries:
            self._follow_move()
            for (kind, name), old in self._inputs(READ, GIVEN, _FOR_STAGE).items():
                if (now := states.state_now(name, os.environ)) != old:
                    content = self._entries.get((_CONTENT, name))
                    if not content or content != states.content_of(split(name)[1]):
                        return name
                    self._entries[kind, name] = now
        return None

    def follow(self, run: str, log: AccessLog, stage: States, named: dict[str, States]) -> None:
        """Add the earlier attempts to the log of this one, and note all that it touches.

        `named` has the files that the item names, by kind of entry.
        """
        earlier = {name: state for (_, name), state in self._inputs(GIVEN, READ).items()}
        log.include({x: None if split(x)[0] == VARIABLE else state for x, state in earlier.items()})
        for kind, path in list(self._entries):
            if kind in (WRITTEN, APPENDED):
                (log.write if kind == WRITTEN else log.append)(path)
        self._note(_RUN, run, os.getcwd())
        for name, state in stage.items():
            if (kind := split(name)[0]) not in (LOG, MADE, OUTPUT):
                self._note(GIVEN if kind == UPDATABLE else _FOR_STAGE, name, state)
        for kind, found in named.items():
            for name, state in found.items():
                self._note(kind, name, state)
        log.tell(self._note)
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.settle()

    def settle(self) -> None:
        """Take what was given to the running unit, and has changed, for its own output."""
        with suppress(OSError):  # The driver may have removed the folder.
            for (_, name), old in self._inputs(GIVEN).items():
                if states.state_now(name, {}) != old:
                    self._note(_CHANGED, name, None)

    def _watch(self) -> None:
        """After a kill, nobody could tell the unit's own changes from the user's."""
        pause = 0.2
        with hooks.unheard():
            while not self._closed.wait(pause):
                began = time.monotonic()
                self.settle()
                pause = max(1.0, 100 * (time.monotonic() - began))

    def _follow_move(self) -> None:
        """Libraries make paths absolute, so in a project that was moved or copied, look here."""
        folders = {state for (kind, _), state in self._entries.items() if kind == _RUN}
        for folder in folders - {os.getcwd()}:
            for (kind, name), state in list(self._entries.items()):
                own = name.replace(folder + os.sep, os.getcwd() + os.sep, 1)
                if own != name and os.path.lexists(own[own.index(os.sep) :]):
                    self._entries.setdefault((kind, own), state)
                    if not os.path.lexists(name[name.index(os.sep) :]):
                        del self._entries[kind, name]

    def _inputs(self, *kinds: str) -> dict[tuple[str, str], Any]:
        entries = self._entries.copy()
        own = {name for kind, name in entries if kind in (WRITTEN, APPENDED)}
        return {
            (kind, name): state
            for (kind, name), state in entries.items()
            if kind in kinds and split(name)[1] not in own
            if kind != GIVEN or (state is not None and (_CHANGED, name) not in entries)
        }

    def _note(self, kind: str, name: str, state: Any) -> None:
        if (kind, name) in self._entries:
            return
        what, path = split(name)
        state = states.state_now(name, os.environ) if what == VARIABLE else state
        self._entries[kind, name] = state
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps([kind, name, state])}")
        is_small = isinstance(state, list) and self._content_bytes + state[0] < _MOST_CONTENT_BYTES
        if what == FILE and is_small:
            self._content_bytes += state[0]
            if (content := states.content_of(path)) and states.state_of(FILE, path) == state:
                self._note(_CONTENT, name, content)

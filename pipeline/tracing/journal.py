"""What a unit has touched over all its attempts, written down as it goes.

The state that an item keeps between attempts depends on what it had read, and a killed process
can tell nobody of that afterwards.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.access_log import APPENDED, GIVEN, READ, WRITTEN, AccessLog
from shoal.pipeline.tracing.states import LOG, MADE, OUTPUT, UPDATABLE, VARIABLE, States, split

_FILE = "journal"
#: Kinds of entry beside the log's: what the whole stage had read, and the start of a run.
_FOR_STAGE, _RUN = "stage", "run"


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        #: By kind and name, the first state that was noted.
        self._entries: dict[tuple[str, str], Any] = {}
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # A kill has cut it short.
                    kind, name, state = json.loads(line)
                    self._entries.setdefault((kind, name), state)

    def change_before(self, run: str) -> str | None:
        """Return the key of an input that has changed, if earlier attempts were other runs'.

        Within one run a unit goes on, as it would have if it had not been stopped.
        """
        if (_RUN, run) in self._entries:
            return None
        inputs = self._inputs(READ, GIVEN, _FOR_STAGE).items()
        return next((x for x, old in inputs if states.state_now(x, os.environ) != old), None)

    def follow(self, run: str, log: AccessLog, stage: States, named: States) -> None:
        """Add the earlier attempts to the log of this one, and note all that it touches."""
        earlier = self._inputs(READ, GIVEN)
        log.include({x: None if split(x)[0] == VARIABLE else state for x, state in earlier.items()})
        for kind, path in list(self._entries):
            if kind in (WRITTEN, APPENDED):
                (log.write if kind == WRITTEN else log.append)(path)
        self._note(_RUN, run, None)
        for name, state in stage.items():
            if (kind := split(name)[0]) not in (LOG, MADE, OUTPUT):
                self._note(GIVEN if kind == UPDATABLE else _FOR_STAGE, name, state)
        for name, state in named.items():
            self._note(GIVEN, name, state)
        log.tell(self._note)

    def settle(self) -> None:
        """As an attempt ends, take what was given to it and has changed for its own output."""
        for name, old in self._inputs(GIVEN).items():
            if states.state_now(name, {}) != old:
                self._note(APPENDED, split(name)[1], None)

    def _inputs(self, *kinds: str) -> States:
        own = {name for kind, name in self._entries if kind in (WRITTEN, APPENDED)}
        return {
            name: state
            for (kind, name), state in self._entries.items()
            if kind in kinds and split(name)[1] not in own and (kind != GIVEN or state is not None)
        }

    def _note(self, kind: str, name: str, state: Any) -> None:
        if (kind, name) not in self._entries:
            state = states.state_now(name, os.environ) if split(name)[0] == VARIABLE else state
            self._entries[kind, name] = state
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps([kind, name, state])}")

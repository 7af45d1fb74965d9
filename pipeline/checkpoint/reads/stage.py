"""What a stage as a whole has read. A change to any of it makes the stage's results stale."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

from shoal.pipeline.digest.digester import Fingerprint, differences
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import process_start
from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.named_files import Named, open_files
from shoal.pipeline.tracing.states import (
    FILE,
    LOG,
    MADE,
    OUTPUT,
    UPDATABLE,
    VARIABLE,
    States,
    key,
    split,
)

_MOST_FILES_OF_A_FOLDER = 2000
# So much is digested, so that a file which is written again as it was makes nothing stale.
_MOST_CONTENT_BYTES = 256 << 20


class StageReads:
    """The files that `setup` and caches read, the variables, and the files that the code names.

    A named file may be read in native code, unheard. It counts until the items show that it is an
    output, or that only some of them use it.
    """

    def __init__(
        self,
        checkpoint: Path,
        saved: dict[str, Any],
        declared: Fingerprint | None,
        values: list[Any],
        settings: Fingerprint | None = None,
    ) -> None:
        self._checkpoint, self._declared, self._values = checkpoint, declared, values
        self._settings = settings or {}
        self._load(saved)
        self.take_variables()
        self._content_bytes = 0
        self._touched: set[str] = set()
        self._touched_by_all: set[str] | None = None
        self._folders: dict[str, list[str]] = {}
        self._edited: set[str] = set()
        self._is_dirty = False

    def _load(self, saved: dict[str, Any]) -> None:
        self._saved_declared: Fingerprint | None = saved.get("declared")
        self._saved_settings: Fingerprint = saved.get("settings", {})
        self._read: States = dict(saved.get("read", {}))
        self._named: States = dict(saved.get("named", {}))
        self._contents: dict[str, str] = dict(saved.get("contents", {}))
        #: States that files had before the user chose to keep the results.
        self._accepted: dict[str, list[Any]] = dict(saved.get("accepted", {}))
        #: Files that several items update, such as a database, as they were last seen.
        self._common: States = dict(saved.get("common", {}))
        #: Whether the last run ended in order, and whether its items wrote files that are named.
        self._is_closed: bool = saved.get("closed", True)
        self._writes_named: bool = saved.get("writes named", False)
        self._folder: str | None = saved.get("folder")

    def take_variables(self) -> None:
        self._variables = dict(os.environ)

    def changed_inputs(self) -> list[str]:
        saved, now = self._saved_declared, self._declared
        changed = [
            x for x, old in self._saved_settings.items() if self._settings.get(x, old) != old
        ]
        return changed + ([] if saved is None or now is None else differences(saved, now))

    def changed(self) -> list[str]:
        """Return the keys of all that is no longer as the saved results found it."""
        named = [name for name, old in self._named.items() if self._differs(name, old)]
        # One of them may be the script's own log, or the output of an item that was cut off.
        if named and (self._is_closed or not self._writes_named):
            open_here = open_files("w", "a")
            named = [name for name in named if os.path.realpath(split(name)[1]) not in open_here]
        else:
            named = []
        read = [name for name, old in self._read.items() if self._differs(name, old)]
        return [*named, *read, *(key(UPDATABLE, x) for x in self._common if self._was_remade(x))]

    def _was_remade(self, path: str) -> bool:
        now, old = states.state_of(UPDATABLE, path), self._common[path]
        if self._is_closed or not (now and old):
            return bool(now != old)
        # Items went on with it after the last save, until that driver was killed.
        return bool(now[0] < old[0] or now[1] / 1e9 > process_start())

    def vouches_for(self, name: str, state: Any) -> bool:
        """Tell that a unit which found a file in this state need not run again for its sake."""
        if split(name)[1] in self._common:
            return True
        own = self._read if name in self._read else self._named
        return name in own and state in [own[name], *self._accepted.get(name, ())]

    def begin(self, *, afresh: bool) -> None:
        """Start the record for this run. `afresh` takes all things as they now are."""
        if afresh or self._saved_declared is None:
            for name in self.changed():
                self._accepted.setdefault(name, []).append((self._named | self._read).get(name))
            self._contents, named = {}, Named(*self._values, fields=Reach().add(self._values).names)
            self._read = {name: states.state_now(name, self._variables) for name in self._read}
            # What items write into a map is lost if the file is made anew, so it stays an input.
            self._read |= {key(FILE, x): states.state_of(FILE, x) for x in named.mapped}
            self._named = self._states_of(named.paths)
            alone = {x: state for x, state in self._named.items() if split(x)[1] in named.paths}
            self._keep_contents(alone | self._read)
            self._folder = os.getcwd()
        self._is_closed, self._is_dirty = False, True

    def add(self, read: States) -> None:
        """Take in what a worker says that the whole stage has read."""
        self._drop_written(read)
        self._drop_folders_of(states.files_in(read))
        new = {
            name: states.state_now(name, self._variables) if split(name)[0] == VARIABLE else state
            for name, state in read.items()
            if name not in self._read
            and split(name)[0] != LOG
            and split(name)[1] not in self._common
        }
        if new:
            self._read, self._is_dirty = self._read | new, True
            self._keep_contents(new)

    def add_unit(self, touched: States) -> None:
        """Take in what one unit has touched."""
        self._drop_written(touched)
        paths = {split(name)[1] for name in touched}
        for path in [x for x in paths if key(FILE, x) in touched and key(OUTPUT, x) in touched]:
            if path in self._edited and path not in self._common:
                self._common[path] = None
            self._edited.add(path)
        if self._named:
            named = {x for path in paths for x in _spellings(path) if key(FILE, x) in self._named}
            by_all = named if self._touched_by_all is None else self._touched_by_all
            self._touched_by_all = by_all & named
            self._touched |= named
            self._drop(self._named, [key(FILE, x) for x in (by_all | named) - self._touched_by_all])
            self._drop_folders_of(states.files_in(touched))

    def drop_outputs(self) -> None:
        """Stop counting what has changed under the run unheard, as a native writer's file does."""
        unheard = [x for x in self._named if split(x)[1] not in self._touched]
        self._drop(self._named, [x for x in unheard if self._differs(x, self._named[x])])
        self._keep_contents(self._named)  # A folder's files too, now that they prove to count.
        for name in [x for x in self._read if split(x)[0] == UPDATABLE]:  # `setup` opened it.
            if self._differs(name, self._read[name]):
                self._common[split(name)[1]] = self._read.pop(name)

    @property
    def needs_closing(self) -> bool:
        return bool(self._common or self._writes_named)

    def close(self) -> None:
        """Note the common files as the whole run leaves them."""
        self._is_closed = self._is_dirty = True

    def unsaved_record(self) -> dict[str, Any] | None:
        """Return the record, if it has changed since this was last asked."""
        common = {path: states.state_of(UPDATABLE, path) for path in self._common}
        if not self._is_dirty and common == self._common:
            return None
        self._common, self._is_dirty = common, False
        return {
            "declared": self._declared,
            "settings": self._saved_settings | self._settings,
            "read": self._read,
            "named": self._named,
            "contents": self._contents,
            "accepted": self._accepted,
            "common": self._common,
            "closed": self._is_closed,
            "writes named": self._writes_named,
            "folder": self._folder,
        }

    def _states_of(self, paths: set[str]) -> States:
        """A folder stands for the files that it has now, since outputs may join them."""
        checkpoint = os.path.join(self._checkpoint, "")
        paths = {path for path in paths if not os.path.abspath(path).startswith(checkpoint)}
        files = [path for path in paths if not os.path.isdir(path)]
        for folder in paths - set(files):
            if not checkpoint.startswith(os.path.join(os.path.abspath(folder), "")):
                below = islice(states.files_below(folder), _MOST_FILES_OF_A_FOLDER)
                self._folders[folder] = [path for path in below if path not in paths]
        inside = [path for found in self._folders.values() for path in found]
        found = {key(FILE, path): states.state_of(FILE, path) for path in (*files, *inside)}
        return {name: state for name, state in found.items() if state and state[0]}

    def _drop_folders_of(self, paths: set[str]) -> None:
        """A folder whose files are heard of needs no guessing."""
        for folder in list(self._folders):
            inside = tuple(os.path.join(x, "") for x in _spellings(folder))
            if any(path.startswith(inside) for path in paths):
                self._drop(self._named, [key(FILE, path) for path in self._folders.pop(folder)])

    def _drop_written(self, touched: States) -> None:
        if written := states.written_in(touched):
            named = [key(FILE, x) for path in written for x in _spellings(path)]
            self._writes_named |= any(
                key(OUTPUT, split(x)[1]) in touched for x in self._named.keys() & named
            )
            self._drop(self._named, named)
            self._drop(self._read, [key(kind, x) for x in written for kind in (FILE, UPDATABLE)])

    def _drop(self, record: States, names: list[str]) -> None:
        for name in record.keys() & names if names else ():
            del record[name]
            self._is_dirty = True

    def _differs(self, name: str, old: Any) -> bool:
        kind, path = split(name)
        now = (
            states.state_now(name, self._variables)
            if kind == VARIABLE
            else states.state_after_a_move(kind, path, old, self._folder)
        )
        if now == old or (kind == MADE and now is None):
            return False
        may_be_same = name in self._contents and isinstance(now, list) and now[0] == old[0]
        return not (may_be_same and states.content_of(path) == self._contents[name])

    def _keep_contents(self, found: States) -> None:
        for name, state in found.items():
            kind, path = split(name)
            if kind not in (FILE, MADE) or not isinstance(state, list) or name in self._contents:
                continue
            if self._content_bytes + state[0] <= _MOST_CONTENT_BYTES:
                self._content_bytes += state[0]
                if (content := states.content_of(path)) and states.state_of(kind, path) == state:
                    self._contents[name], self._is_dirty = content, True


def _spellings(path: str) -> set[str]:
    return {path, os.path.abspath(path), os.path.relpath(path)}

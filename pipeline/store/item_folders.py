"""Where the folders of `shoal.item_folder` lie. Workers make them, and the driver removes them.

A unit's folder holds one for each of its steps and records, under `STATE`, and our notes on them.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.ignored import ITEM_FOLDERS

STATE = "state"
_SMALL_BYTES = 1 << 20


class Root(NamedTuple):
    """A folder that has, or may come to have, units' folders."""

    path: str
    #: A file by which a worker on another machine can tell that it sees the same place.
    marker: str = ""
    mode: int = 0o700

    @classmethod
    def inside(cls, folder: str | Path, marker: str = "", mode: int = 0o700) -> "Root":
        return cls(f"{folder}/{ITEM_FOLDERS}", marker, mode)

    def below(self, name: object) -> "Root":
        return self._replace(path=f"{self.path}/{name}")

    def children(self) -> list[Path]:
        try:
            return [Path(self.path, name) for name in os.listdir(self.path)]
        except OSError:
            return []


def unit_name(position: int, key: bytes = b"") -> str:
    """A checkpoint knows a unit by its key. Equal units are told apart by their positions."""
    return f"{key.hex()}-{position}"


class UnitFolders(NamedTuple):
    """Those of a chunk's units."""

    run: str
    #: In the order in which they are preferred. None where no run loop would try a unit again.
    roots: Sequence[Root] | None
    keys: Sequence[bytes] = ()

    def find(self, positions: Sequence[int], offset: int) -> tuple[Path, int] | None:
        """Return a unit's folder and the mode to make it with, unless this machine sees no root."""
        name = unit_name(positions[offset], self.keys[offset] if self.keys else b"")
        seen = [x for x in self.roots or () if not x.marker or os.path.exists(x.marker)]
        found = [(Path(root.path, name), root.mode) for root in seen]
        return next((x for x in found if os.path.exists(x[0])), found[0] if found else None)


def make(folder: Path, mode: int) -> Path:
    """`makedirs` would give the mode to the last folder alone."""
    if not folder.parent.exists():
        make(folder.parent, mode)
    folder.mkdir(mode, exist_ok=True)
    return folder


def remove(folder: Path) -> None:
    """A kill must not leave half of an item's state, so it goes out of use first."""
    with suppress(OSError):
        folder = folder.rename(folder.with_name(f"gone{os.urandom(6).hex()}"))
    for parent, inner, _ in os.walk(folder):  # An item may have made some read-only.
        for path in (os.path.join(parent, name) for name in inner):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def has_state(folder: Path) -> bool:
    """Tell whether any item has a file below a folder."""
    return any(f"/{STATE}/" in x.removeprefix(str(folder)) for x in states.files_below(str(folder)))


def digest_of(unit: Path) -> str:
    """Digest a unit's state. A small file that is written again as it was is no change."""

    def line(path: str) -> str:
        state = states.state_of(states.FILE, path)
        is_small = isinstance(state, list) and state[0] < _SMALL_BYTES
        return f"{path.removeprefix(str(unit))} {states.content_of(path) if is_small else state}"

    return states.digest(map(line, states.files_below(str(unit / STATE))))


def has_progressed(unit: Path) -> bool:
    """Tell whether a unit's state has changed since this was last asked."""
    with suppress(OSError):
        if has_state(unit):
            is_new = not (note := unit / "progress").exists()
            return replaces_note(note, digest_of(unit).encode()) or is_new
    return False


def replaces_note(note: Path, digest: bytes) -> bool:
    """Write a digest down, and tell whether there was another."""
    earlier = note.read_bytes() if note.exists() else b""
    if earlier != digest:
        note.write_bytes(digest)
    return earlier not in (b"", digest)

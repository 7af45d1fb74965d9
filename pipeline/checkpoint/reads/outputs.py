"""Telling an output that other saved work has written anew from one that was only edited."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from shoal.pipeline.checkpoint.index import Checkpoint, Version
from shoal.pipeline.tracing.states import FILE, OUTPUT, key, split


class Overwrites:
    """`is_foreign` tells a version that has no part in this run."""

    def __init__(
        self, checkpoint: Checkpoint, version: Version, is_foreign: Callable[[int], bool]
    ) -> None:
        self._checkpoint, self._version, self._is_foreign = checkpoint, version, is_foreign

    def has(self, name: str, row: int, position: int) -> bool:
        """Tell whether a saved unit's output, which is not as it left it, is another's work."""
        if row <= self._version.old_until:  # What took its place may have left no record.
            return True
        writers = self._last_rows.get(name, {})
        return max(writers.get(None, 0), writers.get(position, 0)) > row

    @cached_property
    def _last_rows(self) -> dict[str, dict[int | None, int]]:
        """By output, the last row to write it: at each own position, and None for foreign work."""
        found: dict[str, dict[int | None, int]] = defaultdict(dict)
        for row, version, positions in self._checkpoint.rows_with_files():
            is_own = version == self._version.id
            if is_own or self._is_foreign(version):
                for offset, record in (self._checkpoint.files_of(row) or {}).items():
                    for kind, path in map(split, record):
                        if kind == OUTPUT and key(FILE, path) not in record:
                            found[key(kind, path)][positions[offset] if is_own else None] = row
        return found

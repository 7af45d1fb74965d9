"""The results of a stage that is kept, for readers that a `then` has yet to return."""

from collections.abc import Sequence
from itertools import groupby, repeat
from typing import Any

from shoal.pipeline.plan.stored_units import Column, StoredPiece, as_range


class KeptColumn(Column):
    """It has each position's latest result, and lets go of none."""

    def __init__(self) -> None:
        super().__init__(None)
        self._latest: dict[int, tuple[StoredPiece, Any]] = {}

    def receive(self, piece: StoredPiece, lease: Any, positions: Sequence[int]) -> None:
        self._latest.update(zip(positions, repeat((piece, lease))))

    def catch_up(self, reader: Column) -> None:
        """Tell a new reader all that it has missed."""
        reader.kept = self
        for name in ("expected", "length", "error", "dim", "lineage", "are_apart"):
            setattr(reader, name, getattr(self, name))
        self._give(reader, sorted(self._latest))

    def renew(self, reader: Column, lost: StoredPiece, positions: Sequence[int]) -> Sequence[int]:
        """Give a reader what has been made again for another. Return the positions that remain."""
        remaining = [n for n in positions if self._latest[n][0] is lost]
        self._give(reader, [n for n in positions if self._latest[n][0] is not lost])
        return as_range(remaining)

    def _give(self, reader: Column, positions: list[int]) -> None:
        for (piece, lease), own in groupby(positions, self._latest.__getitem__):
            reader.receive(piece, lease, as_range(list(own)))

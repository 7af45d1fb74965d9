"""A stage's units, when other threads add them while it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from shoal.pipeline.digest.digester import Fingerprint
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.shared_value import SharedValue


class QueuedItems(Units, ABC):
    """They bring their own shared inputs, so each one's key stands for those that it uses too."""

    #: How many have been given positions.
    drawn = 0
    #: Whether some that were drawn use inputs which `take_shared` has not given.
    has_new_shared = False
    #: Those of the libraries that the keys name.
    versions: Fingerprint

    @abstractmethod
    def begin(self, wake: Callable[[], None], maps: Maps | None) -> None:
        """Hear how to wake the loop. `maps` is None if the units will stay in this process."""

    @abstractmethod
    def draw(self, count: int) -> None:
        """Give positions to so many more, or to all that are waiting."""

    @abstractmethod
    def take_shared(self) -> dict[str, SharedValue]:
        """Return the shared inputs of all that are drawn and not done."""

    @abstractmethod
    def stop_sharing(self, positions: Sequence[int]) -> bool:
        """Hear that a worker could not load the stage. Return whether a shared input may be why.

        Each unit then brings its own inputs, so that only those with the bad one fail.
        """

    @abstractmethod
    def keys(self, positions: Sequence[int]) -> list[bytes]:
        """Return what a checkpoint knows them by."""

"""Calls as a caller gives them to a queue, with the place where their results go."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from shoal.pipeline.errors import describe
from shoal.pipeline.plan.nodes import name_of

Arguments = tuple[Any, ...]


class Calls(ABC):
    """Calls of one function, with the same keywords, whose results go to one place."""

    #: Whether more calls are likely to have its function and its large arguments.
    is_one_of_many = False
    #: Whether their caller goes on meanwhile, and so may change their functions' variables.
    are_unattended = True

    def __init__(self, function: Any, rows: Sequence[Arguments], kwargs: dict[str, Any]) -> None:
        self.function, self.rows, self.kwargs = function, rows, kwargs
        #: Its inputs may have changed since any calls with a lower number were made.
        self.moment = 0
        #: The position of its first call, and how many have positions.
        self.first = self.drawn = 0

    @abstractmethod
    def are_wanted(self) -> bool:
        """Hear that some are about to start, and say whether they should."""

    @abstractmethod
    def finish(self, offset: int, results: list[Any]) -> None:
        """Take some results, among which may be `Failure`s."""

    @abstractmethod
    def fail(self, error: BaseException) -> None:
        """Hear that those without results will get none."""

    def identity(self, args: Arguments) -> list[Any]:
        """Return all that decides a call's result."""
        return [self.function, len(args), *args, *itertools.chain(*self.kwargs.items())]

    def distinguished(self, key: bytes) -> Any:
        """Return what sets a call apart from equal ones, if it is not to have their results."""
        return None

    def label(self, args: Arguments) -> str:
        keywords = (f"{name}={describe(value)}" for name, value in self.kwargs.items())
        return f"{name_of(self.function)}({', '.join([*map(describe, args), *keywords])})"

"""What the driver knows of where a stage's results came from, and of what was lost on the way."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shoal.pipeline.errors import Failure


class Lineage(NamedTuple):
    #: Gives the position of the item behind a result, which for a partition is not its own.
    item_behind: Callable[[int], int] = int
    #: Gives the first item behind that one, such as a file, or None.
    source_of: Callable[[int], Any] = lambda position: None
    #: Guesses how many results there will be.
    estimate: Callable[[], float | None] = lambda: None
    #: By position, the records that have failed and are not dropped, each with its stage's name.
    failed_records: Mapping[tuple[int, ...], tuple[Failure, str]] = {}

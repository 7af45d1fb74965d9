"""Records travel in partitions, each of which is one unit. Their content decides where they end."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.copying.copies import are_immutable, copy_of, each_as_it_is

#: Where a record is among those of its item: a number for each `flat_map`, bare if there is one.
Path = int | tuple[int, ...]

# Partitions start small, so that a few slow records reach many workers, and grow by an eighth.
_LEAST_RECORDS, _GROWTH, _MOST_RECORDS = 4, 8, 1 << 16
_MOST_BYTES = 4 << 20
_WEIGHED_EVERY = 1024
# To draw from these runs none of the user's code, which could change an earlier record.
_FINISHED = {list, tuple, range, type(iter([])), type(iter(()))}


class Partition(NamedTuple):
    """Records that came from one item.

    The item's position is not stored with them, since a new item before it would change that.
    """

    records: list[Any]
    paths: Sequence[Path]
    #: The paths of the records that have failed, in this stage or an earlier one.
    failed: tuple[tuple[int, ...], ...] = ()
    #: The item's position, once the partition is on the driver.
    item: int = -1
    #: The records' keys, on their way to a `group_by`'s buckets.
    keys: Sequence[Any] = ()

    @property
    def nbytes(self) -> int:
        return size_of(self.records)


def as_tuple(path: Path) -> tuple[int, ...]:
    return path if isinstance(path, tuple) else (path,)


def partitions_of(records: Iterable[Any], *, copies: bool) -> Iterator[Partition]:
    """Cut one item's records. With `copies`, each is its own, and as it was when it was given."""
    is_finished = type(records) in _FINISHED
    start = 0
    for run in runs_of(each_as_it_is(records) if copies and not is_finished else records):
        if copies and is_finished and not are_immutable(run):
            run = list(map(copy_of, run))
        yield Partition(run, range(start, start := start + len(run)))


def runs_of(values: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield lists of the values, and draw no more of them than it must."""
    remaining, seen = iter(values), 0
    while True:
        wanted = min(max(_LEAST_RECORDS, seen // _GROWTH), _MOST_RECORDS)
        run, nbytes = list[Any](), 0
        while nbytes < _MOST_BYTES and (lacking := wanted - len(run)):
            if not (new := list(islice(remaining, min(lacking, len(run) or 1, _WEIGHED_EVERY)))):
                break
            run += new
            nbytes += len(new) * _weight(new[-1], 3)
        if not run:
            return
        seen += len(run)
        yield run


def _weight(value: Any, depth: int) -> int:
    """Guess a value's bytes from what it holds. `sys.getsizeof` differs between equal values."""
    if isinstance(value, str | bytes):
        return 16 + len(value)
    if depth and isinstance(value, dict | list | tuple):
        sample = list(islice(value.values() if isinstance(value, dict) else value, 16))
        weights = [_weight(member, depth - 1) for member in sample]
        return 16 + len(value) * sum(weights) // max(len(sample), 1)
    if hasattr(value, "nbytes") or hasattr(type(value), "memory_usage"):
        return size_of(value, 0)
    return _weight(vars(value), depth - 1) if depth and hasattr(value, "__dict__") else 16

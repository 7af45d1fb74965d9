"""The two halves of `group_by`: scattering values to buckets, and merging buckets into groups.

A bucket is a range of the keys' hashes, and groups are in the order of those. So the number of
buckets changes no result, and each chunk may choose its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.group_keys import HASHES, hashes_of

#: How much of a worker's memory one bucket is to take.
BUCKET_BYTES = 32 << 20
_MOST_BUCKETS = 1 << 10
#: Groups are stored about so many bytes at a time, since a reader opens all that are together.
SLICE_BYTES = 4 << 20
# Objects are pickled quickest in runs that fit the processor's cache.
_OBJECTS_WEIGH = 4


class Largest(NamedTuple):
    """The largest group among some values."""

    hash: int
    key: str
    records: int


class Shuffle(NamedTuple):
    """For pairs of a key and a value, or else for tables, by some of their columns."""

    by: Any = None
    partitions: int | None = None

    def bucket_count(self, nbytes: float) -> int:
        wanted = 1 << max(int(nbytes - 1) // BUCKET_BYTES, 0).bit_length()
        return self.partitions or min(wanted, _MOST_BUCKETS)

    def bytes_in(self, values: list[Any]) -> int:
        if self.by is None or len(values) > 8:
            return size_of(values, 4)
        sizes = (x.memory_usage().sum() if is_a(x, "pandas", "DataFrame") else 0 for x in values)
        return max(int(sum(sizes)), size_of(values))

    def scatter(
        self, keys: list[Any], values: list[Any], count: int
    ) -> tuple[list[Any], Largest | None]:
        """Return `count` buckets, or none if there are no values. Tables have no `keys`."""
        if not values:
            return [], None
        if self.by is None:
            return _scattered_pairs(keys, values, count)
        from shoal.pipeline.worker.shuffle_tables import scattered

        return scattered(values, self.by, count)

    def select(self, bucket: Any, hashes: range) -> Any:
        """Return the part of a wider bucket that has these hashes."""
        if self.by is not None:
            from shoal.pipeline.worker.shuffle_tables import selected

            return selected(bucket, self.by, hashes)
        wanted = places_within(hashes_of(bucket[0]), hashes)
        return tuple(_objects(column)[wanted].tolist() for column in bucket)

    def merge(self, buckets: list[Any]) -> Iterator[Sequence[tuple[Any, Any]]]:
        """Yield the groups, some at a time, given one bucket of each chunk in input order."""
        if self.by is None:
            return _merged_pairs(buckets)
        from shoal.pipeline.worker.shuffle_tables import merged

        return merged(buckets, self.by)


def checked_columns(by: Any) -> Any:
    names = by if isinstance(by, list) else [by]
    if not names or not all(isinstance(name, str | Integral | tuple) for name in names):
        raise InputError(
            f"To group by {describe(by)} is not possible. Give the name of a column, a list of "
            "names, or to group_by a function."
        )
    return list(by) if isinstance(by, list) else by


def hashes_in(bucket: int, count: int) -> range:
    return range(-(-bucket * HASHES // count), -(-(bucket + 1) * HASHES // count))


def buckets_with(hashes: range, count: int) -> range:
    return range(hashes[0] * count // HASHES, hashes[-1] * count // HASHES + 1)


def places_within(found: Any, hashes: range) -> Any:
    return ((found >= hashes.start) & (found < hashes.stop)).nonzero()[0]


def places_by_bucket(hashes: Any, count: int) -> list[Any]:
    """Return where each bucket's values are, in order."""
    import numpy as np

    buckets = (hashes * np.uint64(count) >> np.uint64(32)).astype(np.min_scalar_type(count))
    ends = np.bincount(buckets, minlength=count).cumsum()
    return np.split(np.argsort(buckets, kind="stable"), ends[:-1])


def commonest(hashes: Any) -> tuple[int, int]:
    """Return a place of the hash that a sample has most often, and how often that occurs."""
    import numpy as np

    found, counts = np.unique(hashes[:: 1 + len(hashes) // 1024], return_counts=True)
    is_it = hashes == found[counts.argmax()]
    return int(is_it.argmax()), int(is_it.sum())


def slice_bounds(sizes: Any) -> Iterator[tuple[int, int]]:
    """Cut groups of these bytes into runs. A large group is a run of its own."""
    import numpy as np

    starts = (np.cumsum(sizes) - sizes) // SLICE_BYTES
    is_first = (np.diff(starts, prepend=-1) > 0) | (sizes >= SLICE_BYTES)
    return pairwise([*is_first.nonzero()[0].tolist(), len(sizes)])


def _objects(values: list[Any]) -> Any:
    import numpy as np

    return np.fromiter(values, object, len(values))


def _scattered_pairs(keys: list[Any], values: list[Any], count: int) -> tuple[list[Any], Largest]:
    hashes, columns = hashes_of(keys), [_objects(keys), _objects(values)]
    place, records = commonest(hashes)
    buckets = [
        tuple(column[places].tolist() for column in columns)
        for places in places_by_bucket(hashes, count)
    ]
    return buckets, Largest(int(hashes[place]), describe(keys[place]), records)


def _merged_pairs(buckets: list[Any]) -> Iterator[list[tuple[Any, list[Any]]]]:
    import numpy as np

    by_key = defaultdict(list)
    keys, values = (chain.from_iterable(map(itemgetter(n), buckets)) for n in (0, 1))
    for key, value in zip(keys, values, strict=True):
        by_key[key].append(value)
    if not by_key:
        return
    order = np.argsort(hashes_of(list(by_key)), kind="stable")
    groups = _objects(list(by_key.items()))[order].tolist()
    counts = np.fromiter(map(len, by_key.values()), np.int64, len(by_key))[order]
    each = sum(size_of(own) for _, own in buckets) / counts.sum()
    yield from (groups[start:stop] for start, stop in slice_bounds(counts * each * _OBJECTS_WEIGH))

"""The two halves of `group_by`: scattering values to buckets, and merging buckets into groups.

A bucket is a range of the keys' hashes, and groups are in the order of those. So the number of
buckets changes no result, and each chunk may choose its own.
"""

from numbers import Integral
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.errors import describe
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker import shuffle_pairs
from shoal.pipeline.worker.hash_ranges import Largest

#: How much of a worker's memory one bucket is to take.
BUCKET_BYTES = 32 << 20
_MOST_BUCKETS = 1 << 10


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
            return shuffle_pairs.scattered(keys, values, count)
        return _tables().scattered(values, self.by, count)

    def select(self, bucket: Any, hashes: range) -> Any:
        """Return the part of a wider bucket that has these hashes."""
        if self.by is None:
            return shuffle_pairs.selected(bucket, hashes)
        return _tables().selected(bucket, self.by, hashes)

    def merge(self, buckets: list[Any]) -> Any:
        """Yield the groups, some at a time, given one bucket of each chunk in input order."""
        if self.by is None:
            return shuffle_pairs.merged(buckets)
        return _tables().merged(buckets, self.by)


class Transposition(Shuffle):
    """For values that are each a list with a piece for every bucket."""

    def bytes_in(self, values: list[Any]) -> int:
        return size_of(values, 4)

    def scatter(self, keys: list[Any], values: list[Any], count: int) -> tuple[list[Any], None]:
        for value in values:
            if not isinstance(value, list | tuple) or len(value) != count:
                raise InputError(
                    f"transposed needs a list of {count:,} pieces from each item, "
                    f"not {describe(value)}."
                )
        return list(zip(*values, strict=True)), None


def pieces_of(buckets: list[Any]) -> list[Any]:
    """Join one bucket of each chunk of a `Transposition`."""
    return [piece for bucket in buckets for piece in bucket]


def _tables() -> Any:
    from shoal.pipeline.worker import shuffle_tables  # It imports pandas.

    return shuffle_tables


def checked_columns(by: Any) -> Any:
    names = by if isinstance(by, list) else [by]
    if not names or not all(isinstance(name, str | Integral | tuple) for name in names):
        raise InputError(
            f"To group by {describe(by)} is not possible. Give the name of a column, a list of "
            "names, or to group_by a function."
        )
    return list(by) if isinstance(by, list) else by

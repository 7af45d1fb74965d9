"""Buckets as ranges of the keys' hashes, and the places of values among them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from shoal.pipeline.worker.group_keys import HASHES

#: Groups are stored about so many bytes at a time, since a reader opens all that are together.
SLICE_BYTES = 4 << 20


class Largest(NamedTuple):
    """The largest group among some values."""

    hash: int
    key: str
    records: int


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

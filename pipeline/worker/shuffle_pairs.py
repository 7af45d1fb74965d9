"""`group_by` for any values, by a function. A bucket is a list of keys and one of values."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

from shoal.pipeline.errors import describe
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.group_keys import hashes_of
from shoal.pipeline.worker.hash_ranges import (
    Largest,
    commonest,
    places_by_bucket,
    places_within,
    slice_bounds,
)

# Objects are pickled quickest in runs that fit the processor's cache.
_OBJECTS_WEIGH = 4


def _objects(values: list[Any]) -> Any:
    import numpy as np

    return np.fromiter(values, object, len(values))


def scattered(keys: list[Any], values: list[Any], count: int) -> tuple[list[Any], Largest]:
    hashes, columns = hashes_of(keys), [_objects(keys), _objects(values)]
    place, records = commonest(hashes)
    buckets = [
        tuple(column[places].tolist() for column in columns)
        for places in places_by_bucket(hashes, count)
    ]
    return buckets, Largest(int(hashes[place]), describe(keys[place]), records)


def selected(bucket: Any, hashes: range) -> Any:
    wanted = places_within(hashes_of(bucket[0]), hashes)
    return tuple(_objects(column)[wanted].tolist() for column in bucket)


def merged(buckets: list[Any]) -> Iterator[list[tuple[Any, list[Any]]]]:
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
